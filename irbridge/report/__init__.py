"""What a conversion did, as an object, as text for a terminal, as JSON and as a page."""

from irbridge.report.records import ModelSummary, PortSummary, Report, size_on_disk, summarize

__all__ = ["ModelSummary", "PortSummary", "Report", "size_on_disk", "summarize"]
