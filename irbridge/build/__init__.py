"""Makes and changes graphs. Start with `builder.py`; passes edit a graph with `rewrite.py` or `replay.py`."""
