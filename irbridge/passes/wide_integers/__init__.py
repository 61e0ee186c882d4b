"""Keeps 64-bit integer arithmetic right on a target that has only 32 bits. Start reading in `narrowing.py`."""
