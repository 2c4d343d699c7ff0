"""The weighted pinball loss, the one operation behind every score."""

from tfmjax_kernels.host import weighted_pinball_numpy
from tfmjax_kernels.operation import BACKENDS, weighted_pinball

__all__ = ["BACKENDS", "weighted_pinball", "weighted_pinball_numpy"]
