"""Reports what a conversion did, as an object, as text, as JSON and as a page. Start reading at `records.py`."""

from irbridge.report.records import Report

__all__ = ["Report"]
