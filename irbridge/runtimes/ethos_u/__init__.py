"""Executes the command streams that Vela compiles for Arm's Ethos-U55, U65 and U85 NPUs, with NumPy.

It models arithmetic and memory, not time: each operation reads all of its input before it writes its output.
Start at `executor.py`, which steps through the commands. `registers.py` decodes them, `feature_maps.py` finds the
tensors in `memory.py`, and the other modules each compute one kind of operation. The facts come from Vela's source
code, and the tests hold the results to TensorFlow Lite's reference kernels.
"""

EXECUTOR = "irbridge's Ethos-U executor"
