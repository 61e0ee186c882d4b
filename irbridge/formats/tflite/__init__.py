"""Encodes and decodes TFLite files. Start with `records.py`, which `reader.py` returns and `writer.py` takes."""
