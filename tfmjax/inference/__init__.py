"""Runs the model on real arrays: NumPy in, NumPy out."""

from tfmjax.inference.predictor import Prediction, Predictor, fit_predictor
from tfmjax.inference.rows import TrainingRows

__all__ = ["Prediction", "Predictor", "TrainingRows", "fit_predictor"]
