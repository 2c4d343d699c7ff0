"""The weighted pinball loss, the one operation behind every score."""

from tfmjax_kernels.reference import weighted_pinball

__all__ = ["weighted_pinball"]
