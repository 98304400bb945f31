"""The noise matrix, estimated from how little each corruption disturbs the network."""

import torch
from torch import Tensor, nn


def sharpened_inverse(divergences: Tensor, sharpness: float) -> Tensor:
    """K ** -tau with rows normalised, in the log domain, where it cannot overflow."""
    return (-sharpness * divergences.clamp(min=1e-10).log()).softmax(dim=-1)


class TransitionEstimate(nn.Module):
    matrix: Tensor
    latest: Tensor
    """Each pair's mean K in the last epoch that drew it; NaN before any did."""

    def __init__(self, classes: int, device: torch.device) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.eye(classes, device=device))
        self.register_buffer("latest", torch.full_like(self.matrix, torch.nan))
        self._seen: list[tuple[Tensor, Tensor, Tensor]] = []

    def observe(self, pair: Tensor, divergence: Tensor, baseline: Tensor) -> None:
        """Note one K. `baseline` is the part that the batch would show anyway; its epoch's mean takes its place."""
        self._seen.append((pair, divergence.detach(), baseline.detach()))

    def end_epoch(self, sharpness: float, momentum: float) -> None:
        """Blend the epoch's estimate into every row whose pairs have all been drawn."""
        if not self._seen:
            return
        pairs, divergences, baselines = zip(*self._seen, strict=True)
        self._seen = []
        cells = tuple(torch.stack(pairs).T)
        values = torch.stack(divergences) - torch.stack(baselines) + torch.stack(baselines).mean()
        sums = torch.zeros_like(self.matrix).index_put_(cells, values, accumulate=True)
        counts = torch.zeros_like(self.matrix).index_put_(cells, torch.ones_like(values), accumulate=True)
        self.latest = torch.where(counts > 0, sums / counts, self.latest)
        blended = momentum * self.matrix + (1 - momentum) * sharpened_inverse(self.latest, sharpness)
        self.matrix.copy_(torch.where(self.latest.isnan().any(dim=1, keepdim=True), self.matrix, blended))
