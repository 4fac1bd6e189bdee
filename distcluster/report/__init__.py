"""What a clustering came to: its summary, and a page to hand to a colleague."""

from distcluster.report.document import Report, report

__all__ = ["Report", "report"]
