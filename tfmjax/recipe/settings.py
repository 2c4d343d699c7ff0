"""The recipe's settings. One set serves every table."""

import dataclasses

from tfmjax.inference.ensemble import AS_NEEDED
from tfmjax.ranges import Range, check_ranges

SMALL_TABLE = 1024


@dataclasses.dataclass(frozen=True)
class RecipeSettings:
    """What `fit` does beyond reading the context.

    Attributes:
        recipe: Whether to run the recipe at all. Off, the bare model reads the table once.
        views: How many ensemble members the forecast averages. More cost time, and gain accuracy. Unset, a table
            of up to 1,024 rows gets two, and so does a nearly noiseless one. Others gain less, and get one.
        held_out_share: The share of the rows in a held-out slice.
        folds: How many slices are held out in turn. Unset, small tables get several and large ones get one.
        kernel_updates: Steps of fine-tuning the kernel of a table with little noise, each on 1,024 rows. 0 skips it.
        finetune_steps: Steps of fine-tuning the head on held-out rows, if its forecasts are off there. 0 skips it.
        finetune_rate: The peak learning rate of fine-tuning.
        recentre: Whether forecasts may move towards the target of a very close training row.
        max_validation_gain: Re-centring is reverted if it gains more than this share of the held-out CRPS.
        spread_min: The least factor by which the spread search may scale quantiles about their median.
        spread_max: The greatest such factor.
        crls_weight: The weight of CRLS beside CRPS in the spread search, each relative to its value at spread 1.
        scale_gate: The target's standard deviation above which the spread search ignores CRLS. Unset, it never does.
        recalibrate: Whether the levels may be recalibrated on the held-out rows.
        min_significance: How many standard errors a step must gain on held-out rows to be kept.
        random_state: Picks the held-out rows, the batches of fine-tuning, and a large table's local experts.
    """

    recipe: bool = True
    views: int | None = None
    held_out_share: float = 0.2
    folds: int | None = None
    kernel_updates: int = 10
    finetune_steps: int = 600
    finetune_rate: float = 1e-4
    recentre: bool = True
    max_validation_gain: float = 0.25
    spread_min: float = 0.15
    spread_max: float = 8.0
    crls_weight: float = 2.0
    scale_gate: float | None = None
    recalibrate: bool = True
    min_significance: float = 2.0
    random_state: int = 0

    def __post_init__(self) -> None:
        check_ranges(
            self,
            views=Range(1, 16, whole=True, optional=True),
            kernel_updates=Range(0, 100, whole=True),
            held_out_share=Range(0.05, 0.5),
            folds=Range(1, 20, whole=True, optional=True),
            finetune_steps=Range(0, 100_000, whole=True),
            finetune_rate=Range(0, 1),
            max_validation_gain=Range(0, 1),
            spread_min=Range(0.01, 1),
            spread_max=Range(1, 100),
            crls_weight=Range(0),
            scale_gate=Range(0, optional=True),
            min_significance=Range(0),
            random_state=Range(0, 2**32 - 1, whole=True),
        )

    def members(self, rows: int) -> int:
        return int(self.views or (2 if rows <= SMALL_TABLE else AS_NEEDED))
