"""Which base images to trust, judged by the network as it stands."""

import torch
from torch import Tensor
from torch.nn import functional

from fslbench import prototype_scores, query_losses

SCORED_AT_ONCE = 2**24  # images times classes


def leave_one_out_losses(candidates: Tensor, temperature: float) -> Tensor:
    """For (episodes, ways, count, width): each one's loss against the class means, its own taken without it."""
    _, ways, count, _ = candidates.shape
    means = candidates.mean(2, keepdim=True)
    distances = (candidates.unsqueeze(3) - means.transpose(1, 2).unsqueeze(1)).square().sum(-1)
    # Leaving a point out moves the mean away from it by a factor of count / (count - 1).
    own = torch.eye(ways, device=candidates.device).unsqueeze(1)
    scores = -distances * (1 + own * ((count / (count - 1)) ** 2 - 1)) / temperature
    return query_losses(scores, torch.arange(ways, device=candidates.device).unsqueeze(1))


def trusted_rows(features: Tensor, labels: Tensor, share: float, least: int, temperature: float) -> Tensor:
    """A mask of each class's best `share`, but `least` if it has them, against the means of all the classes.

    The means of a first choice serve for a second.
    """
    sizes = labels.bincount()
    quotas, starts = (share * sizes.double()).round().clamp(min=least), sizes.cumsum(0) - sizes
    kept, at_once = torch.ones_like(labels, dtype=torch.bool), max(1, SCORED_AT_ONCE // len(sizes))
    for _ in range(2):
        sums = features.new_zeros(len(sizes), features.shape[1]).index_add_(0, labels[kept], features[kept])
        means = sums / labels[kept].bincount(minlength=len(sizes)).clamp(min=1).unsqueeze(1)
        losses = [
            functional.cross_entropy(prototype_scores(part, means, temperature), given, reduction="none")
            for part, given in zip(features.split(at_once), labels.split(at_once), strict=True)
        ]
        by_loss = torch.cat(losses).argsort(stable=True)
        places = by_loss[labels[by_loss].argsort(stable=True)].argsort()
        kept = places - starts[labels] < quotas[labels]
    return kept
