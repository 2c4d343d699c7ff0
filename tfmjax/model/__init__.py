"""The model: a Gaussian process (GP) between two transformers. `network.py` holds the forward pass."""

from tfmjax.model.config import SIZES, ModelConfig
from tfmjax.model.network import ContextCache, Model

__all__ = ["SIZES", "ContextCache", "Model", "ModelConfig"]
