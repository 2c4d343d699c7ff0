"""Distillation. The student minimises its expected quantile score, were outcomes to follow the teacher's forecasts.

That score is proper. So a student that is shown a gap in place of a value learns the mixture over the values.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from tfmjax.distil.network import KNOTS, Embedding, Weights, initial_weights, knot_quantiles
from tfmjax.distil.queries import draw_queries
from tfmjax.distil.student import Student, TargetScale
from tfmjax.fit import Fit, Trial
from tfmjax.inference.compiling import Program
from tfmjax.inference.descent import CHUNK, descend, in_chunks, schedule
from tfmjax.inference.gaps import complete_columns
from tfmjax.inference.support import Support
from tfmjax.model.backend import with_numpy
from tfmjax.progress import progress_bar
from tfmjax.scores import LEVELS, coverage_90, crps
from tfmjax.table import pad

_QUERIES, _STEPS = 36_000, 750  # for each of the two teachers
_BATCH = 1024
_RATE, _WARMUP = 2.5e-2, 40
_GAPPY = 0.08  # of the rows in a batch
_FEATURE_STEP = 64  # Features are padded to a multiple, so that tables share compiled programs.
_LEVELS = LEVELS[KNOTS].astype(np.float32)
_OPTIMISER = optax.chain(optax.zero_nans(), optax.contrib.muon(1.0, beta=0.9, adam_b2=0.99, consistent_rms=0.2))


class Lesson(NamedTuple):
    x: np.ndarray
    quantiles: np.ndarray  # at the knots


def _loss(weights: Weights, features: Array, taught: Array) -> Array:
    """Its gradient in each quantile is the teacher's probability below that quantile, less the level."""
    quantiles, widths = knot_quantiles(weights, features), jnp.diff(taught, axis=1)[:, None] + 1e-4
    passed = ((jax.lax.stop_gradient(quantiles)[..., None] - taught[:, None, :-1]) / widths).clip(0, 1)
    below = passed @ np.diff(np.r_[0, _LEVELS[1:-1], 1].astype(np.float32))
    return ((below - _LEVELS[None]) * quantiles).mean()


@Program
def _start(weights: Weights) -> Any:
    return _OPTIMISER.init(weights)


@Program
def _descend(weights: Weights, moments: Any, batches: tuple[Array, Array], rates: Array) -> tuple[Weights, Any]:
    return descend(lambda weights, batch: _loss(weights, *batch), _OPTIMISER, (weights, moments), batches, rates)


def _train(
    student: Student, lesson: Lesson, complete: np.ndarray, steps: int, random: np.random.Generator, bar: Any
) -> Student:
    taught, (features, width) = student.target.warp(lesson.quantiles), student.weights["kernel_0"].shape
    padded = -(-features // _FEATURE_STEP) * _FEATURE_STEP
    weights = student.weights | {"kernel_0": pad(student.weights["kernel_0"], (padded, width), 0)}
    moments = _start(weights)
    for rates in in_chunks(schedule(_RATE, _WARMUP, steps)):
        rows = random.integers(len(taught), size=CHUNK * _BATCH)
        x, gappy = lesson.x[rows], np.flatnonzero(random.random(len(rows)) < _GAPPY)
        # Most of those rows lose one column, and some lose many.
        lost = random.random((len(gappy), x.shape[1])) < random.random((len(gappy), 1)) ** 6
        lost[np.arange(len(gappy)), random.integers(x.shape[1], size=len(gappy))] = True
        x[gappy] = np.where(lost & complete, np.nan, x[gappy])
        embedded = np.zeros((CHUNK, _BATCH, padded), np.float32)
        with with_numpy():
            for batch, values in zip(embedded, np.split(x, CHUNK), strict=True):
                batch[:, :features] = student.embedding(values)
        weights, moments = _descend(weights, moments, (embedded, taught[rows].reshape(CHUNK, _BATCH, -1)), rates)
        bar.update(CHUNK)
    weights = jax.tree.map(np.array, weights)
    return dataclasses.replace(student, weights=weights | {"kernel_0": weights["kernel_0"][:features]})


def _lesson(teacher: Fit, random: np.random.Generator) -> Lesson:
    x = draw_queries(teacher.known.x, teacher.rows.categorical, _QUERIES, random)
    if (exposure := teacher.schema.exposure_feature) is not None:
        x[:, exposure] = np.abs(x[:, exposure])
    return Lesson(x, teacher.ppf(x, LEVELS[KNOTS]))


def _untrained(fit: Fit, lesson: Lesson, random: np.random.Generator) -> Student:
    known = fit.known
    x, y, codes = known.x, known.y, np.full((2, known.x.shape[1]), np.nan)
    for feature, found in fit.cleaning.feature_codes.items():
        codes[: len(found), feature] = found
    support, quantiles = Support.of(known), lesson.quantiles
    low, high = np.where(support.capped, support.ends, [min(quantiles.min(), y.min()), max(quantiles.max(), y.max())])
    if support.step:
        low = support.ends[0] + support.step * np.round((low - support.ends[0]) / support.step)
    target = TargetScale(*map(float, (np.median(y), 2 * y.std() or 1, low, high, support.step)))
    with with_numpy():
        embedding = Embedding.of(x, fit.rows.categorical)
    spread = np.abs(np.diff(target.warp(quantiles)[:, [11, -12]])).mean() / 2 + 1e-3
    return Student(
        schema=fit.schema,
        bounds=fit.limits,
        embedding=embedding,
        categorical=fit.rows.categorical,
        unused=np.isnan(x).all(axis=0),
        codes=codes,
        weights=initial_weights(len(embedding.source) + x.shape[1], spread, random),
        target=target,
        report={},
    )


def distil(fit: Fit) -> Student:
    """The student first learns from a fit that leaves rows out, is judged on those, and then learns from `fit`."""
    random, trial = np.random.default_rng(fit.recipe.random_state), Trial.of(fit.stored_fields)
    if trial is None:
        raise ValueError("The table is too small to spare the rows on which a student is judged. Use the model itself.")
    complete = complete_columns(fit.known.x) & (np.arange(fit.rows.x.shape[1]) != fit.schema.exposure_feature)
    with progress_bar(total=2 * _STEPS, show=fit.settings.progress, desc="Distilling", leave=False) as bar:
        first = _lesson(trial.fit, random)
        student = _train(_untrained(fit, first, random), first, complete, _STEPS, random, bar)
        answered = ~student.outside(trial.x)
        x, y = trial.x[answered], trial.y[answered]
        quantiles = student.quantiles(x)
        own, teachers = (float(crps(each, y).mean()) for each in (quantiles, trial.fit.quantiles(x)))
        report = {"crps_ratio": own / teachers if teachers else 1.0, "crps": own, "teacher_crps": teachers}
        report |= {"coverage_90": coverage_90(quantiles, y), "held_out_rows": len(y)}
        student = _train(student, _lesson(fit, random), complete, _STEPS, random, bar)
    return dataclasses.replace(student, report=report)
