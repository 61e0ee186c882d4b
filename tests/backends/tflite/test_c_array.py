"""A model as a C array: a compiler takes it, and it holds the same bytes as the file."""

import shutil
import subprocess

import numpy as np
import pytest

import irbridge
from irbridge.formats.tflite.records import Signature
from tests.frontends.tflite.models import assert_close, constant, fed, integers, on_irbridge, on_litert, single

NAME = 'x"; */ ??/ é\n\\'
DECLARATIONS = """
extern const unsigned char wake_word_data[];
extern const unsigned int wake_word_size;
extern const char wake_word_input0_name[];
extern const int wake_word_input0_rank, wake_word_input0_shape[], wake_word_output0_zero_point;
extern const float wake_word_input0_scale;
"""
PROGRAM = r"""
#include <stdint.h>
#include <stdio.h>
int main(void) {
    FILE *file = fopen("dumped.bin", "wb");
    fwrite(wake_word_data, 1, wake_word_size, file);
    fputs(wake_word_input0_name, file);
    printf("%d %d %d %.9g %d", (int)((uintptr_t)wake_word_data % 16), wake_word_input0_rank, wake_word_input0_shape[1],
           wake_word_input0_scale, wake_word_output0_zero_point);
    return fclose(file);
}
"""


def layer():
    x, weight = integers(-128, 128, 1, 40, dtype=np.int8), integers(-127, 128, 30, 40, dtype=np.int8)
    return single("FULLY_CONNECTED", fed(x, 0.0123, 3), constant(weight, 0.004), None, results=[("INT8", 0.05, -7)])


@pytest.mark.parametrize(
    ("suffix", "compiler", "standard"), [(".h", "cc", "c11"), (".h", "c++", "c++11"), (".cc", "c++", "c++11")]
)
def test_it_compiles_to_the_same_bytes_and_ports(tmp_path, suffix, compiler, standard):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    source = layer().content(signatures=[Signature(inputs={NAME: 0}, outputs={"y": 2})])
    irbridge.convert(source, tmp_path / f"wake-word{suffix}")
    main = tmp_path / ("main.c" if compiler == "cc" else "main.cc")
    main.write_text(('#include "wake-word.h"\n' * 2 if suffix == ".h" else DECLARATIONS) + PROGRAM)
    units = [main.name, *["wake-word.cc"] * (suffix == ".cc")]
    flags = f"-std={standard}", "-Wall", "-Wextra", "-Werror", "-pedantic"
    subprocess.run([compiler, *flags, *units, "-o", "program"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "program"], cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert [np.float32(word) for word in printed.split()] == [0, 2, 40, np.float32(0.0123), -7]
    assert (tmp_path / "dumped.bin").read_bytes() == irbridge.export(source, "tflite") + NAME.encode()


def test_an_array_is_verified_on_litert_and_compiled_by_vela(tmp_path):
    (source := tmp_path / "m.tflite").write_bytes(layer().content())
    report = irbridge.convert(source, tmp_path / "2.h", npu="ethos-u55", verify=True)
    assert report.verification.runtimes == ("LiteRT", "LiteRT") and report.npu_verification.ok
    assert "model_2_data[]" in (tmp_path / "2.h").read_text()


def test_an_array_from_another_tool_is_read(tmp_path):
    net = layer()
    items = "".join(f"0X{byte:X}," + " // a comment\r\n" * (at % 50 == 49) for at, byte in enumerate(net.content()))
    text = f'/* A licence. */\r\n#include "model.h"\r\nconst unsigned char g_model[] = {{\r\n{items}}};\r\n'
    (path := tmp_path / "model.cc").write_text(text, encoding="utf-8-sig")
    assert_close(on_irbridge(path, net.feeds), on_litert(net.content(), net.feeds), steps=1)
    for damaged, message in ((text[:-100], "never closed"), (text.replace("};", " 300};"), "holds '300'")):
        path.write_text(damaged)
        with pytest.raises(irbridge.InvalidModelError, match=message):
            irbridge.load(path)
