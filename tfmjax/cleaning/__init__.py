"""Faults of real tables that no likelihood should be asked to explain. They are set aside before the fit, and named."""

from tfmjax.cleaning.clean import Cleaning, clean

__all__ = ["Cleaning", "clean"]
