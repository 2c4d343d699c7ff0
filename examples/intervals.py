"""Forecasts a curve whose noise grows and is skewed, and draws the result: python examples/intervals.py [PICTURE]"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from tfmjax import TFMRegressor, plots

random = np.random.default_rng(0)
x = random.uniform(0, 10, 600)
y = np.sin(x) + 0.3 * x + (0.05 + 0.06 * x) * random.gamma(2, size=600)
train, test = slice(200), slice(200, None)

model = TFMRegressor().fit(x[train, None], y[train])
low, high = model.predict_interval(x[test, None], coverage=0.9).T
forecast = model.predict_distribution(x[test, None])
print(f"90% intervals hold {np.mean((low <= y[test]) & (y[test] <= high)):.0%} of new outcomes")
print(f"CRPS {forecast.crps(y[test]).mean():.3f}")

figure, (fan, one, calibration) = plt.subplots(1, 3, figsize=(12, 3.6), width_ratios=(2, 1, 1), layout="constrained")
row = int(np.argmin(np.abs(x[test] - 8)))
plots.plot_fan(forecast, x[test], y[test], ax=fan).set(title="New rows", xlabel="x", ylabel="y")
plots.plot_distribution(forecast, row, y[test][row], ax=one).set(title="One row, near x = 8", xlabel="y")
plots.plot_calibration(forecast, y[test], ax=calibration).set(title="Calibration")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "intervals.png", dpi=110)
