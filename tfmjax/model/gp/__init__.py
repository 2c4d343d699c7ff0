"""The Gaussian process. Nothing here has weights."""
