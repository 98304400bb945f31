"""Two ways to find a class's centre among wrong supports, on ProtoNet's network and with no further training."""

import torch
from pydantic import Field
from torch import Tensor

from fslbench import EpisodicParams, FrozenNetworkMethod, Range, prototype_scores
from fslbench_plugins.episodic.protonet import ProtoNet


class MedianParams(EpisodicParams):
    iterations: int = Field(5, ge=0, le=1000)
    """Steps from the mean towards the median."""
    smoothing: float = Field(0.25, gt=0)
    """Added to each squared distance. A larger one keeps the median nearer to the mean."""


def spatial_median(points: Tensor, iterations: int, smoothing: float) -> Tensor:
    """Of (..., points, width), by Weiszfeld's iteration on the pseudo-Huber loss."""
    centre = points.mean(-2, keepdim=True)
    for _ in range(iterations):
        weights = ((points - centre).square().sum(-1).unsqueeze(-2) + smoothing).rsqrt()
        centre = weights @ points / weights.sum(-1, keepdim=True)
    return centre.squeeze(-2)


class MedianProtoNet(FrozenNetworkMethod):
    """ProtoNet with the spatial median of a class's supports in place of their mean."""

    name = "protonet-median"
    citation = "Liang, Rangrej, Petrovic and Hassner, CVPR 2022"
    trained_by = ProtoNet
    Params = MedianParams
    space = {"iterations": Range(1, 20), "smoothing": Range(0.01, 100, log=True)}

    def classify(self, support: Tensor, queries: Tensor) -> Tensor:
        params = self.params
        return prototype_scores(
            queries, spatial_median(support, params.iterations, params.smoothing), params.temperature
        )


class RnnpParams(EpisodicParams):
    hybrids: int = Field(4, ge=0)
    """For each support, at most one with each other support of its class: beta."""
    own_share: float = Field(0.8, ge=0, le=1)
    """A support's share in its hybrids: alpha."""
    iterations: int = Field(2, ge=0, le=1000)
    """Rounds of soft k-means."""
    softness: float = Field(1, gt=0)
    """The temperature of the soft assignment, as a multiple of the network's."""


def with_hybrids(support: Tensor, hybrids: int, own_share: float) -> Tensor:
    """Each episode's supports, and their blends with the next ones of their class, which come in random order."""
    partners = (support.roll(step, dims=2) for step in range(1, 1 + min(hybrids, support.shape[2] - 1)))
    return torch.cat([support, *(partner.lerp(support, own_share) for partner in partners)], dim=2).flatten(1, 2)


def soft_k_means(points: Tensor, centres: Tensor, iterations: int, temperature: float) -> Tensor:
    """A centre that attracts nothing stays where it is."""
    for _ in range(iterations):
        shares = prototype_scores(points, centres, temperature).softmax(-1).mT
        mass = shares.sum(-1, keepdim=True)
        centres = torch.where(mass > 1e-12, shares @ points / mass, centres)
    return centres


class Rnnp(FrozenNetworkMethod):
    """Moves ProtoNet's prototypes by clustering the supports and their hybrids, whatever their labels."""

    name = "rnnp"
    citation = "Mazumder, Singh and Namboodiri, WACV 2021"
    trained_by = ProtoNet
    Params = RnnpParams
    presets = {"quick": {"iterations": 3}, "standard": {"iterations": 3}}
    space = {"own_share": Range(0.5, 1), "iterations": Range(1, 10), "softness": Range(0.1, 4, log=True)}

    def classify(self, support: Tensor, queries: Tensor) -> Tensor:
        params = self.params
        points = with_hybrids(support, params.hybrids, params.own_share)
        centres = soft_k_means(points, support.mean(2), params.iterations, params.softness * params.temperature)
        return prototype_scores(queries, centres, params.temperature)
