"""Arm's compiler for Ethos-U NPUs."""

import subprocess
import sys

import irbridge


def assert_vela_compiles(path, unit="ethos-u55"):
    """Returns its log, which lists the region that each command reads and writes."""
    flags = "--accelerator-config", f"{unit}-256", "--output-format", "raw", "--verbose-high-level-command-stream"
    command = [sys.executable, "-m", "ethosu.vela", path, *flags, "--output-dir", path.parent]
    done = subprocess.run(command, check=False, timeout=120, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert path.with_name(f"{path.stem}_vela.npz").exists()
    return done.stdout


def compiled(path, configuration, *flags):
    """Returns the compiled .tflite file. Vela runs in this process, since starting it takes longer than compiling."""
    from ethosu.vela import vela

    arguments = [str(path), "--accelerator-config", configuration, "--output-dir", str(path.parent), *flags]
    assert not vela.main(arguments)
    return path.with_name(f"{path.stem}_vela.tflite")


def gives_same_bits(path, model, feeds):
    """Runs a compiled file on the executor, and the model on the evaluator. Ports go by position."""
    wanted = [y.tobytes() for y in irbridge.run(model, feeds).values()]
    try:
        ports = irbridge.inspect(path).model.inputs
        results = irbridge.run(path, {port.name: x.reshape(port.shape) for port, x in zip(ports, feeds.values())})
    except irbridge.InvalidModelError:  # It reads memory that nothing wrote, or that is not there.
        return False
    return [y.tobytes() for y in results.values()] == wanted
