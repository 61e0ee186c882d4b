"""Reads and writes FlatBuffers for any format. Start with `schema.py`, whose notation the reader and writer follow."""
