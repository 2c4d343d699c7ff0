"""A fit on a user's table, from frame to forecast. The estimator and the predict command are both shells over it."""

from tfmjax.fitting.fit import TableFit, fit_table
from tfmjax.fitting.settings import TableSettings
from tfmjax.fitting.storage import load_fit, save_fit

__all__ = ["TableFit", "TableSettings", "fit_table", "load_fit", "save_fit"]
