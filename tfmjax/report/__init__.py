"""One self-contained HTML page on how far a fit can be trusted."""

from tfmjax.report.page import render_report

__all__ = ["render_report"]
