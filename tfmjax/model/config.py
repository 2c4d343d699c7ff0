"""The model's settings and its named sizes."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    """Widths and depths fix the weights' shapes. The rest may differ between pretraining and use."""

    width: int = 160  # of the row transformer
    depth: int = 4
    column_width: int = 96  # of the column transformer
    column_depth: int = 3
    solver: bool = True  # whether there is a GP
    sampled_rounds: int = 8  # marginal-likelihood updates,
    sample_rows: int = 512  # each on this many rows
    peers: int = 256  # the context rows that other context rows attend to
    level_slots: int = 160  # one-hot features, shared among the columns


SIZES = {
    "tiny": ModelConfig(width=16, depth=2, column_width=16, column_depth=1, level_slots=16),
    "small": ModelConfig(width=64, depth=2, column_width=64, column_depth=1, level_slots=64),
    "base": ModelConfig(),
    "large": ModelConfig(width=256, depth=6, column_width=128, column_depth=4),
}
