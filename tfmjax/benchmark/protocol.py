"""Which rows each fold trains and tests on. The defaults are ScoringBench's (arXiv:2603.29928)."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, KFold, TimeSeriesSplit, train_test_split

# ScoringBench's own constant, which keeps the folds of neighbouring seeds from sharing a subsample.
SEED_STRIDE = 10007


@dataclasses.dataclass(frozen=True)
class Protocol:
    """Shuffled K-fold on the whole table, with each side of a fold subsampled to a cap.

    Attributes:
        cv_folds: Number of folds that each table is scored on.
        split_seed: Seed of the shuffle and of the subsamples.
        train_rows: Most training rows in a fold.
        test_rows: Most test rows in a fold.
        groups: A column of group labels. Folds test on whole groups, and `fit` gets the labels as `groups=`.
        time: A column of numbers or dates. Folds test on rows later than all they train on, and `fit` gets the
            times as `time=`.
        holdout: In place of cross-validation, one split of all the rows, with this share to test on: of the rows
            at random, of the groups, or of the times from the latest back.
        perturbation: A fault to put into every fold: gaps, wild_target, near_copies, beyond_range or label_codes.
    """

    cv_folds: int = 5
    split_seed: int = 42
    train_rows: int = 2400
    test_rows: int = 600
    groups: str | None = None
    time: str | None = None
    holdout: float | None = None
    perturbation: Literal["gaps", "wild_target", "near_copies", "beyond_range", "label_codes"] | None = None

    def __post_init__(self) -> None:
        for name, least in {"cv_folds": 2, "split_seed": 0, "train_rows": 2, "test_rows": 1}.items():
            if getattr(self, name) < least:
                raise ValueError(f"{name} must be at least {least}, not {getattr(self, name)}.")
        if self.holdout is not None:
            if not 0 < self.holdout < 1:
                raise ValueError(f"holdout is a share between 0 and 1, such as 0.3, not {self.holdout}.")
            for name in ("cv_folds", "train_rows", "test_rows"):
                if getattr(self, name) != getattr(Protocol, name):
                    raise ValueError(f"holdout is one split of all the rows, so it cannot go with {name}.")

    def terms(self) -> dict[str, Any]:
        """What a seal covers. Fields that results format 1 lacks are left out while unset, so its seals still hold."""
        later = ("holdout", "perturbation")
        return {name: value for name, value in vars(self).items() if value is not None or name not in later}

    def select(self, only_folds: Sequence[int] = ()) -> list[int]:
        """The folds named, or all of them if none is."""
        folds = range(1 if self.holdout else self.cv_folds)
        if unknown := sorted(set(only_folds) - set(folds)):
            raise ValueError(f"There is no fold {unknown[0]}: folds run from 0 to {folds[-1]}.")
        return sorted(set(only_folds) or folds)

    def split(
        self, rows: int, fold: int, *, groups: np.ndarray | None = None, time: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions of one fold's training rows and test rows. Given both, `time` decides and `groups` does not."""
        if self.holdout and time is not None:
            instants = np.unique(time)
            late = time >= instants[int((1 - self.holdout) * len(instants))]
            return np.flatnonzero(~late), np.flatnonzero(late)
        if self.holdout and groups is not None:
            return next(
                GroupShuffleSplit(1, test_size=self.holdout, random_state=self.split_seed).split(groups, groups=groups)
            )
        if self.holdout:
            return tuple(train_test_split(np.arange(rows), test_size=self.holdout, random_state=self.split_seed))
        if time is not None:
            # Distinct instants are split, not rows, so that no instant falls on both sides.
            instants = np.unique(time)
            sides = list(TimeSeriesSplit(self.cv_folds).split(instants))[fold]
            train, test = (np.flatnonzero(np.isin(time, instants[side])) for side in sides)
        else:
            kind = KFold if groups is None else GroupKFold
            splitter = kind(self.cv_folds, shuffle=True, random_state=self.split_seed)
            train, test = list(splitter.split(np.arange(rows), groups=groups))[fold]
        seed = self.split_seed * SEED_STRIDE + fold
        return _at_most(train, self.train_rows, seed), _at_most(test, self.test_rows, seed + 1)


def _at_most(positions: np.ndarray, cap: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).choice(positions, cap, replace=False) if len(positions) > cap else positions
