"""Turns the nodes that a target cannot write into ones that it can, by rewrites that name no format.

Start with `target.py` (what a target states) and `legalize.py` (the worklist). `decompositions/` has the formulas.
"""
