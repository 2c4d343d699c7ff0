"""Range checks for numeric settings.

A dataclass states its limits in `__post_init__`:

    check_ranges(self, views=Range(1, 16, whole=True), rate=Range(0, above=True, optional=True))
"""

import dataclasses
import math
import numbers
from typing import Any


@dataclasses.dataclass(frozen=True)
class Range:
    """The finite numbers from `low` to `high`.

    Attributes:
        whole: Only integers belong to it.
        above: `low` itself does not belong to it.
        optional: None belongs to it too.
    """

    low: float
    high: float = math.inf
    _: dataclasses.KW_ONLY
    whole: bool = False
    above: bool = False
    optional: bool = False

    def __contains__(self, value: Any) -> bool:
        if value is None:
            return self.optional
        numeric = isinstance(value, numbers.Integral if self.whole else numbers.Real)
        return numeric and self.low <= value <= self.high and value < math.inf and (value > self.low or not self.above)

    def __str__(self) -> str:
        kind = "a whole number" if self.whole else "a number" if self.high < math.inf else "a finite number"
        if self.above:
            return f"{kind} above {self.low}" + (f" and up to {self.high}" if self.high < math.inf else "")
        return f"{kind} from {self.low} " + (f"to {self.high}" if self.high < math.inf else "up")

    def check(self, name: str, value: object) -> None:
        """Raises a `ValueError` that names the setting, unless `value` is in the range."""
        if value not in self:
            raise ValueError(f"{name} must be {self}, not {value!r}.")


def check_ranges(settings: object, /, **ranges: Range) -> None:
    """Checks each named attribute of `settings` against its range."""
    for name, allowed in ranges.items():
        allowed.check(name, getattr(settings, name))
