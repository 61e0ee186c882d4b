"""Encodes and decodes TOSA files. Start with `schema_v1.py`: the readers give `tables`, the writers take `records`."""
