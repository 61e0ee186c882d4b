"""Transforms the IR between reading and writing. A pass asks a Target what it can hold, and knows no file format.

Start with `pipeline.py`, which calls every pass in order.
"""
