"""A fit on a user's table, from frame to forecast. The estimator and the predict command are both shells over it."""

from tfmjax.fit.fitted import Fit, Trial
from tfmjax.fit.inputs import fit_table
from tfmjax.fit.settings import TableSettings
from tfmjax.fit.storage import load_fit, save_fit

__all__ = ["Fit", "TableSettings", "Trial", "fit_table", "load_fit", "save_fit"]
