"""Scores by the distance to class centres, for any number of episodes at once."""

from torch import Tensor
from torch.nn import functional


def prototype_scores(queries: Tensor, prototypes: Tensor, temperature: float = 1) -> Tensor:
    """-|q - p|^2 / T for (..., queries, width) and (..., classes, width), less |q|^2, which no softmax notices."""
    return (2 * (queries @ prototypes.mT) - prototypes.square().sum(-1).unsqueeze(-2)) / temperature


def query_losses(scores: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy of each query, for scores shaped (..., queries, classes). The labels are broadcast."""
    shape = scores.shape[:-1]
    return functional.cross_entropy(scores.flatten(0, -2), labels.expand(shape).flatten(), reduction="none").view(shape)
