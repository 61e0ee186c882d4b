"""Restricts TOSA to what Vela 5.2 compiles correctly for Arm's Ethos-U NPUs, and rewrites the rest.

Start at `backend.py`. The other modules hold rules by family of operators. The limits follow Vela's `SUPPORTED_OPS.md`
and its `*_constraints.cpp`. An Ethos-U65 has the operators of an Ethos-U55, so the `u55_` rules hold for both.
"""
