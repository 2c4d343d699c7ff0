"""Steps of training TabICL's regressor on one batch of random tables, with the pinball loss and AdamW."""

import dataclasses

from experiments.throughput.models import tabicl_network
from experiments.throughput.timing import STEPS, Timing, clock


def steps(rows: int, queries: int, columns: int, tables: int) -> Timing:
    import torch

    network = tabicl_network().train()
    optimiser = torch.optim.AdamW(network.parameters(), 1e-4)
    x, y = torch.randn(tables, rows + queries, columns), torch.randn(tables, rows + queries)

    def step() -> None:
        error = y[:, rows:, None] - network(x, y[:, :rows])
        levels = torch.linspace(0, 1, error.shape[-1] + 2)[1:-1]
        optimiser.zero_grad()
        torch.maximum(levels * error, (levels - 1) * error).mean().backward()
        optimiser.step()

    step()  # The first also makes the optimiser's state.
    timing = clock(step, once_past=1).scaled_up(1 / STEPS, "steps")
    return dataclasses.replace(timing, note=f"{timing.note}; {STEPS * tables / timing.best:,.1f} tables a second")
