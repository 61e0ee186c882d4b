import re
import runpy
from pathlib import Path

from tests.passes.quantization.judges import float_tensors
from tests.support import tosa_reference

EXAMPLE = Path(__file__).parents[3] / "examples" / "int8_to_vela.py"


def test_int8_to_vela(tmp_path, capsys):
    runpy.run_path(str(EXAMPLE))["main"](tmp_path)
    printed = capsys.readouterr().out
    assert float(re.search(r"new image: ([\d.]+)%", printed)[1]) < 2
    tosa_reference.validate(tmp_path / "int8.tosa")
    assert float_tensors(tmp_path / "int8.tosa") == []
    assert (tmp_path / "int8_vela.npz").exists()
