"""HTML reports of runs: a self-contained file, a live server and sweep summaries. See docs/report.md."""

from taugrid.report.page import write_report

__all__ = ["write_report"]
