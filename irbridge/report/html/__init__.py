"""Writes a report as one page. Start at `page.py`; the graph is in `explorer.py`, and its behaviour in `scripts/`."""
