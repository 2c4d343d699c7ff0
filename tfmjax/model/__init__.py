"""The model: a transformer that steers a kernel regression, then shapes its errors into quantiles."""

from tfmjax.model.config import SIZES, ModelConfig
from tfmjax.model.network import Memory, Model

__all__ = ["SIZES", "Memory", "Model", "ModelConfig"]
