"""The per-table recipe: what `fit` learns by cross-validation, beyond conditioning the model on the rows."""

from tfmjax.recipe.procedure import tune
from tfmjax.recipe.settings import RecipeSettings
from tfmjax.recipe.tuning import Tuning

__all__ = ["RecipeSettings", "Tuning", "tune"]
