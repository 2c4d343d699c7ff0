"""Synthetic regression tables, drawn on the device."""

from tfmjax.prior.tables import draw

__all__ = ["draw"]
