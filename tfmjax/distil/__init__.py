"""A small network that learns to give a fit's forecasts, and holds none of its rows."""

from tfmjax.distil.student import Student

__all__ = ["Student"]
