"""The per-table recipe: what `fit` does beyond reading the context."""

from tfmjax.recipe.fit import fit_forecaster
from tfmjax.recipe.forecaster import Forecaster
from tfmjax.recipe.settings import RecipeSettings

__all__ = ["Forecaster", "RecipeSettings", "fit_forecaster"]
