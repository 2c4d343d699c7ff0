"""Models that the tests name by import path, as a user would."""

import os
import signal

import numpy as np
from scipy import special

NORMAL = special.ndtri(np.arange(1, 1000) / 1000)
fits = []


class Line:
    """Least squares on the column x, with normal errors."""

    def __init__(self, spread=1.0):
        self.spread = spread

    def fit(self, frame, y, groups=None, time=None):
        fits.append({"frame": frame, "y": y, "groups": groups, "time": time})
        if len(fits) == int(os.environ.get("TOY_KILLED_AT", 0)):
            os.kill(os.getpid(), signal.SIGKILL)
        if len(fits) == int(os.environ.get("TOY_FAILS_AT", 0)):
            raise RuntimeError('out of\nmemory, "again"')
        self.line = np.polyfit(frame["x"], y, 1)
        self.noise = np.std(y - np.polyval(self.line, frame["x"]))

    def predict_quantiles(self, frame):
        fits[-1]["queries"] = frame
        return np.polyval(self.line, frame["x"])[:, None] + self.spread * self.noise * NORMAL

    def weights_hash(self):
        return os.environ.get("TOY_WEIGHTS")


class Overflowing(Line):
    def predict_quantiles(self, frame):
        quantiles = super().predict_quantiles(frame)
        quantiles[0, -1] = np.inf
        return quantiles
