name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  PYTHONUTF8: "1" # The tests read and write their own text files in the default encoding.

jobs:
  tests:
    name: Tests on ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, windows-2025, macos-15] # tosa-tools has no current wheel for an older macOS.
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - run: python -m pip install -e ".[dev]" torch onnxscript transformers
      - if: runner.os == 'Linux'
        run: |
          ruff check .
          ruff format --check .
          mypy
      - run: python -m pytest -q -rs -n auto

  conformance:
    name: ONNX's conformance cases on Core ML (${{ matrix.units }})
    runs-on: macos-15
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        units: [CPU_ONLY, ALL]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - run: python -m pip install -e ".[test]"
      - run: python -m benchmarks.conformance --to coreml --compute-units ${{ matrix.units }} | tee -a "$GITHUB_STEP_SUMMARY"

  examples:
    name: The examples on Core ML
    runs-on: macos-15
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - run: python -m pip install -e ".[test]" torch onnxscript transformers huggingface_hub
      - name: Run each example that writes a package
        run: |
          status=0
          for example in examples/*.py; do
            if grep -q '\.mlpackage' "$example"; then
              python "$example" "build/examples/$(basename "$example" .py)" || status=1
            fi
          done
          exit "$status"
      - name: Verify each package on Core ML, and find each operation's device
        if: ${{ !cancelled() }}
        run: python -m benchmarks.core_ml build/examples --operations build/devices.csv | tee -a "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: devices
          path: build/devices.csv
