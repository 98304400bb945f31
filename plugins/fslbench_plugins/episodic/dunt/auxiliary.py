"""Tasks made of unlabelled images, and the critic that tells their features from the labelled ones'."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fslbench import prototype_scores, query_losses

PENALTY_WEIGHT = 10


def auxiliary_loss(anchors: Tensor, views: Tensor, temperature: float) -> Tensor:
    """Each of the (ways, width) anchors is a one-shot class, and its queries are its views, anchor after anchor."""
    labels = torch.arange(len(views), device=views.device) // (len(views) // len(anchors))
    return query_losses(prototype_scores(views, anchors, temperature), labels).mean()


def diversity(features: Tensor) -> Tensor:
    """For (tasks, ways, width): the mean of 1 / cosine over the pairs of a task's softmax outputs. 1 is the least."""
    ways, outputs = features.shape[1], functional.normalize(features.softmax(-1), dim=-1)
    return (outputs @ outputs.mT).clamp(1e-6, 1).reciprocal().triu(1).sum((1, 2)) / (ways * (ways - 1) / 2)


def chosen_task(diversities: Tensor, threshold: float | None) -> Tensor:
    """The first above the threshold, or else the most diverse."""
    if threshold is not None:
        diversities = diversities.masked_fill(diversities > threshold, torch.inf)
    return diversities.argmax(0, keepdim=True)


def critic_network(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 50), nn.ReLU(), nn.Dropout(0.5), nn.Linear(50, 1), nn.Flatten(0))
