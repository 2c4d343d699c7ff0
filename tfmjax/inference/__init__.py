"""Runs the model on real arrays: NumPy in, NumPy out."""

from tfmjax.inference.fitted import FittedContext, fit_context

__all__ = ["FittedContext", "fit_context"]
