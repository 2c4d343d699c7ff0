"""Runs the model on tables of any size: NumPy in, NumPy out."""

from tfmjax.inference.ensemble import Ensemble, Forecast, fit_ensemble
from tfmjax.inference.rows import TrainingRows

__all__ = ["Ensemble", "Forecast", "TrainingRows", "fit_ensemble"]
