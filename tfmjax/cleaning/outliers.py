"""Values that are no measurements: gross errors, and codes that stand for a lost value."""

import re

import numpy as np

_LEAST_ROWS = 20
_WILD_SHARE = 0.005  # More rows than this, or than two, are a part of the distribution.
_TAIL_ROWS, _LEAST_TAIL_ROWS = 30, 5
_LEAST_JUMP = 6  # The noise network copes with less.
_LOG_ODDS = 8  # Chance passes each test here in one table of exp(8), or 3,000.
_FORETOLD = 0.45
_LEAST_DISTINCT = 10  # Among fewer values, a far one is a level like the others.
_CODE_GAP = 0.5  # in ranges of the other values


def wild_values(values: np.ndarray) -> np.ndarray:
    """Marks the few values that lie further out than the tail behind them can reach.

    Under a Pareto tail of index g, k times the log ratio of the k-th largest excess to the next is exponential with
    mean g (Rényi, 1953). Hill's estimate from the following ones gives g, so a heavy tail keeps its far values.
    """
    known = values[np.isfinite(values)] / 2  # Halves cannot overflow.
    if len(known) < _LEAST_ROWS:
        return np.zeros(len(values), bool)
    centre, most = np.median(known), max(2, int(_WILD_SHARE * len(known)))
    excess = np.abs(known[known != centre] - centre)
    count = min(len(excess) // 2, most + _TAIL_ROWS + 1)
    largest = np.sort(np.partition(excess, -count)[len(excess) - count :])[::-1] if count else excess[:0]
    logs, limit = np.log(largest), np.inf
    for rank in np.flatnonzero(-np.diff(logs[: most + 1]) > np.log(_LEAST_JUMP)) + 1:
        tail = logs[rank : rank + _TAIL_ROWS]
        if len(tail) >= _LEAST_TAIL_ROWS and logs[rank - 1] - tail[0] > _LOG_ODDS * np.mean(tail[:-1] - tail[-1]):
            limit = largest[rank]
    return np.isfinite(values) & (np.abs(values / 2 - centre) > limit)


def likely_codes(values: np.ndarray) -> list[float]:
    """Repeated values at either end, far from all others, that are written as codes are: -200, -1, 999 or 99.9."""
    known = values[np.isfinite(values)]
    ends = {float(end) for end in (known.min(), known.max()) if _looks_like_code(end)} if len(known) else set()
    ends = {end for end in ends if 2 <= (known == end).sum() < len(known) / 2}
    others = np.unique(known[~np.isin(known, list(ends))]) if ends else known[:0]
    if len(others) < _LEAST_DISTINCT:
        return []
    low, high = others[[0, -1]]
    return sorted(end for end in ends if max(low - end, end - high) > _CODE_GAP * (high - low))


def _looks_like_code(value: float) -> bool:
    return re.fullmatch(r"-\d+\.0|-?99+\.(0|9+)", repr(float(value))) is not None


def foretold(marked: np.ndarray, x: np.ndarray) -> bool:
    """Whether some column tells the marked rows from the rest (Kolmogorov and Smirnov). Their value is then real."""
    for column in x.T:
        own, others = (np.sort(column[rows & np.isfinite(column)]) for rows in (marked, ~marked))
        if len(own) and len(others):
            # The two distribution functions are furthest apart at one of the marked values, or just below one.
            places = np.r_[own, np.nextafter(own, -np.inf)]
            distance = np.abs(
                own.searchsorted(places, "right") / len(own) - others.searchsorted(places, "right") / len(others)
            ).max()
            evidence = 2 * distance**2 / (1 / len(own) + 1 / len(others))
            if distance > _FORETOLD and evidence > _LOG_ODDS + np.log(x.shape[1]):
                return True
    return False
