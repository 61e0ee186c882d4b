"""Recovers the ops that a source spells out in smaller ones. Start reading in `composites.py`, which is the pass."""
