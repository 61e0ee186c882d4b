"""The limits of Arm's Ethos-U NPUs, as Vela 5.2 compiles TOSA for them, and what stands in for the rest.

They follow Vela's `ethos_u55_constraints.cpp`, `ethos_u85_constraints.cpp` and `scheduler_decompose.cpp`.
"""
