"""Holds what the Core ML reader and writer share. Start with `schema.py` for packages, or `parser.py` for MIL text."""
