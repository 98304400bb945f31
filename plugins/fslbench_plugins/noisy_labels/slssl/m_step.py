"""The M-step: weight samples so that the observed labels disturb the network less than corrupted ones do."""

from collections.abc import Iterable
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from fslbench import Batch, Network, Params, VirtualStep, compute_on_host, kl_terms, mode, run_step
from fslbench_plugins.noisy_labels.slssl.corruption import corrupt, draw_corruptions

QUICK_REWEIGHTING = {
    "weight_corruptions": 1,
    "weight_batch_size": 16,
    "weight_inner_lr": 0.009,
    "weight_statistics": "batch",
    "weight_lr": 0.00022,
    "normalise_weight_gradient": True,
}
STANDARD_REWEIGHTING = {**QUICK_REWEIGHTING, "weight_batch_size": 128, "weight_inner_lr": 0.001}


class ReweightingParams(Params):
    weight_loss: Literal["difference", "ratio"] = "difference"
    """difference: k D0 - sum Dm, as in the author's code. ratio: D0 / sum Dm, as in eq. 5.12."""
    weight_corruptions: int = Field(10, ge=1, le=1000)
    """M in the M-step."""
    weight_batch_size: int = Field(128, ge=2, le=1_000_000)
    """Images a batch in the M-step. Raise weight_inner_lr as this falls."""
    weight_inner_lr: float = Field(1e-3, gt=0)
    """eta_w: the size of the M-step's virtual step, on the summed loss."""
    weight_statistics: Literal["running", "batch"] = "running"
    """The batch-norm statistics on both sides of D. The virtual step itself always uses the batch's."""
    observed_factor: float = Field(100, gt=0)
    """k in the difference loss."""
    weight_steepness: float = Field(10, gt=0)
    """A weight is sigmoid(this * its score)."""
    weight_lr: float = Field(0.2, ge=0)
    """The scores' learning rate."""
    weight_momentum: float = Field(0.9, ge=0, lt=1)
    """The scores' momentum."""
    weight_shrinkage: float = Field(1e-4, ge=0)
    """The scores' weight decay."""
    normalise_weight_gradient: bool = False
    """Scale each batch's gradient to a root mean square of 1, so that weight_lr suits any network and loss."""


def disturbances(
    network: Network, batch: Batch, weights: Tensor, corruptions: Tensor, params: ReweightingParams
) -> tuple[Tensor, Tensor]:
    """D_m for the observed labels (m = 0) and for each corruption, and a row of dD_m / dw for each."""
    with mode(network, training=True):
        step = VirtualStep(network, batch.images, update_statistics=False, first_order=True)
    before = step.logits.detach()
    probabilities, classes = before.softmax(dim=1), before.shape[1]
    if not (batch_statistics := params.weight_statistics == "batch"):
        with torch.no_grad(), mode(network, training=False):
            before = network(batch.images)

    def disturbance(after: Tensor) -> Tensor:
        return kl_terms(before, after).mean()  # over classes too: the mean KL, divided by C

    values, slopes = [], []
    with mode(network, training=True):
        for labels in (batch.labels, *(corrupt(batch.labels, pairs) for pairs in corruptions)):
            loss = (weights * cross_entropy(step.logits, labels, reduction="none")).sum()
            value, sensitivity = step.sensitivity(loss, params.weight_inner_lr, disturbance, batch_statistics)
            values.append(value)
            slopes.append((sensitivity * (probabilities - one_hot(labels, classes))).sum(dim=1))
    return torch.stack(values), torch.stack(slopes)


def weight_loss(values: Tensor, params: ReweightingParams) -> Tensor:
    if params.weight_loss == "ratio":
        return values[0] / values[1:].sum().clamp(min=1e-12)
    return params.observed_factor * values[0] - values[1:].sum()


class SampleWeights(nn.Module):
    """A weight for each training sample, which persists from one M-step to the next."""

    scores: Tensor
    velocity: Tensor

    def __init__(self, count: int, classes: int, params: ReweightingParams, device: torch.device) -> None:
        super().__init__()
        self.classes, self.params = classes, params
        self.register_buffer("scores", torch.zeros(count, device=device))
        self.register_buffer("velocity", torch.zeros_like(self.scores), persistent=False)

    def forward(self, indices: Tensor | slice = slice(None)) -> Tensor:
        return torch.sigmoid(self.params.weight_steepness * self.scores[indices])

    def score_gradient(self, network: Network, batch: Batch, corruptions: Tensor) -> tuple[Tensor, Tensor]:
        """The batch's loss, and its gradient in the batch's scores."""
        params, weights = self.params, self(batch.indices)
        values, slopes = disturbances(network, batch, weights, corruptions, params)
        loss = weight_loss(values.requires_grad_(), params)
        gradient = torch.autograd.grad(loss, values)[0] @ slopes
        if params.normalise_weight_gradient:
            gradient = gradient / gradient.square().mean().sqrt().clamp(min=1e-30)
        return loss.detach(), gradient * params.weight_steepness * weights * (1 - weights)

    def fit(self, network: Network, batches: Iterable[Batch], pairs: int = 1) -> None:
        """SGD on the scores as one dense vector. The network and its batch-norm statistics stay as they are."""
        self.velocity.zero_()
        for batch in batches:
            run_step(self.update_scores, network, batch, pairs)

    def update_scores(self, network: Network, batch: Batch, pairs: int) -> None:
        params = self.params
        corruptions = compute_on_host(draw_corruptions, params.weight_corruptions, self.classes, pairs)
        _, gradient = self.score_gradient(network, batch, corruptions.to(self.scores.device, non_blocking=True))
        self.velocity.mul_(params.weight_momentum).add_(self.scores, alpha=params.weight_shrinkage)
        self.velocity.index_add_(0, batch.indices, gradient)
        self.scores.sub_(self.velocity, alpha=params.weight_lr)
