"""Reads, converts, runs and safely writes a model of any format. Start at `formats.py`, then `writing.py`."""
