"""Writes the IR in each format. Start with `backend.py`, which defines what a backend must provide.

Each format's package has `create_backend(model, options) -> Backend` and its `RULES`.
"""
