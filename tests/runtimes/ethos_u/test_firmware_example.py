"""Runs the example, and then its C code on this machine, with the executor in the place of Arm's driver."""

import ctypes
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import irbridge
from irbridge.formats.tflite.ethos_u import SCRATCH_REGION, Placement, Program, read_driver_payload
from irbridge.ir import TensorType
from irbridge.ir.dtypes import UINT8
from irbridge.ir.tensors import ArrayTensor
from irbridge.runtimes.ethos_u.executor import Executor

EXAMPLES = Path(__file__).parents[3] / "examples"
DRIVER = """
#include <stddef.h>
struct ethosu_driver;
#define ethosu_reserve_driver() NULL
#define ethosu_release_driver(driver)
int (*ethosu_invoke_v3)(struct ethosu_driver *, const void *, int, uint64_t *, const size_t *, int, void *);
"""
Address, Int = ctypes.c_void_p, ctypes.c_int
Numbers, Sizes = ctypes.POINTER(ctypes.c_uint64), ctypes.POINTER(ctypes.c_size_t)


@ctypes.CFUNCTYPE(Int, Address, Address, Int, Numbers, Sizes, Int, Address)
def invoke(_driver, payload, size, addresses, sizes, _count, _argument):
    constants, scratch = (np.frombuffer(ctypes.string_at(addresses[at], sizes[at]), np.uint8) for at in (0, 1))
    whole = [Placement(region=SCRATCH_REGION, offset=0, type=TensorType(UINT8, scratch.shape))]
    program = Program(
        stream=read_driver_payload(ctypes.string_at(payload, size)),
        constants=ArrayTensor(constants, UINT8),
        region_sizes={SCRATCH_REGION: len(scratch)},
        inputs=whole,
        outputs=whole,
    )
    ctypes.memmove(addresses[1], Executor(program).run([scratch])[0].tobytes(), len(scratch))
    return 0


def test_from_a_float_model_to_firmware(tmp_path, capsys):
    runpy.run_path(str(EXAMPLES / "int8_to_vela.py"))["main"](tmp_path)
    assert float(re.search(r"new image: ([\d.]+)%", capsys.readouterr().out)[1]) < 2
    image = np.random.default_rng(0).integers(-128, 128, (1, 32, 32, 3), np.int8)
    wanted = irbridge.run(tmp_path / "int8_vela.tflite", {"image": image})["scores"]
    np.testing.assert_array_equal(irbridge.run(tmp_path / "model.h", {"image": image})["scores"], wanted)

    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    (tmp_path / "ethosu_driver.h").write_text(DRIVER)
    command = ["cc", "-std=c11", "-Wall", "-Werror", "-shared", "-fPIC", "-I.", "-o", "app.so"]
    subprocess.run([*command, EXAMPLES / "bare_driver.c"], cwd=tmp_path, check=True, timeout=60)
    application, scores = ctypes.CDLL(str(tmp_path / "app.so")), np.zeros_like(wanted)
    Address.in_dll(application, "ethosu_invoke_v3").value = ctypes.cast(invoke, Address).value
    assert application.run_model(Address(image.ctypes.data), Address(scores.ctypes.data)) == 0
    np.testing.assert_array_equal(scores, wanted)
