"""The set-level augmentation: give one class of a batch another's label."""

import torch
from torch import Tensor


def draw_pairs(count: int, classes: int, distinct: bool) -> Tensor:
    """Return (count, 2) source and target classes, which differ if `distinct`."""
    sources = torch.randint(classes, (count,))
    targets = (sources + torch.randint(int(distinct), classes, (count,))) % classes
    return torch.stack([sources, targets], dim=1)


def draw_corruptions(count: int, classes: int, pairs: int) -> Tensor:
    """Return (count, up to `pairs`, 2) classes. No two pairs of one corruption share a class."""
    if pairs == 1:
        return draw_pairs(count, classes, distinct=True)[:, None]
    pairs = min(pairs, classes // 2)
    return torch.stack([torch.randperm(classes)[: 2 * pairs].view(pairs, 2) for _ in range(count)])


def corrupt(labels: Tensor, pairs: Tensor) -> Tensor:
    """Relabel every i as j, for one pair (i, j) or for (count, 2) disjoint `pairs`; every j stays (eq. 5.1)."""
    for source, target in pairs.view(-1, 2):
        labels = torch.where(labels == source, target, labels)
    return labels
