"""What a conversion did, as an object, as text for a terminal, as JSON and as a page."""

from irbridge.report.records import Report

__all__ = ["Report"]
