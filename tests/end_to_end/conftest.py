import onnx
import pytest

from irbridge.cli import run_command
from tests.support.networks import residual_network


@pytest.fixture
def source(tmp_path):
    onnx.save(residual_network()[0], tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


@pytest.fixture
def command(capsys):
    """Runs the command line, and returns (status, what it printed)."""

    def run(*arguments):
        status = run_command(list(map(str, arguments)))
        return status, "".join(capsys.readouterr())

    return run
