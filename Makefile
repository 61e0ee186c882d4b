PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-newest lint docs keywords

demo: .venv/installed
	$(BIN)/python examples/quickstart.py build/demo

test: .venv/installed
	$(BIN)/python -m pytest -q -n 2

# Arm's tools pin old releases of NumPy and onnx. They are installed without those pins, beside the newest of everything.
test-newest:
	$(PYTHON) -m venv build/newest
	build/newest/bin/python -m pip install -q --upgrade --upgrade-strategy eager -e '.[onnxruntime]' \
		pytest pytest-xdist hypothesis playwright ethos-u-vela jsonschema semver
	build/newest/bin/python -m pip install -q --upgrade --no-deps tosa-tools
	build/newest/bin/python -m pytest -q -n 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed
	{ sed '/^## /,$$d' docs/operators.md && $(BIN)/irbridge ops; } > docs/operators.new
	mv docs/operators.new docs/operators.md

keywords: .venv/installed
	$(BIN)/python scripts/write_keywords.py > irbridge/api/keywords.new
	mv irbridge/api/keywords.new irbridge/api/keywords.py
	$(BIN)/ruff format -q irbridge/api/keywords.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@
