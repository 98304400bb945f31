"""DivideMix's equations."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fslbench import compute_on_host


def scaled(losses: Tensor) -> Tensor:
    """From 0 to 1; all 0 if they are equal."""
    low, high = losses.aminmax()
    return (losses - low) / (high - low).clamp(min=1e-30)


def sharpen(probabilities: Tensor, temperature: float) -> Tensor:
    return (probabilities.log() / temperature).softmax(dim=1)


def refined_labels(labels: Tensor, clean: Tensor, probabilities: Tensor) -> Tensor:
    """Each label as far as it is likely clean, and the network's prediction for the rest."""
    return torch.lerp(probabilities, one_hot(labels, probabilities.shape[1]).float(), clean[:, None])


def draw_partner_weight(alpha: float) -> float:
    """Return min(x, 1 - x) for x drawn from Beta(`alpha`, `alpha`)."""
    weight = np.random.beta(alpha, alpha)
    return min(weight, 1 - weight)


def mixup(images: Tensor, targets: Tensor, alpha: float, rows: int) -> tuple[Tensor, Tensor]:
    """The first `rows` samples, each mixed with a partner from the whole batch and kept closer to itself."""
    share = compute_on_host(draw_partner_weight, alpha)
    partners = compute_on_host(torch.randperm, len(images))[:rows].to(images.device, non_blocking=True)
    pixels = images.movedim(1, -1)  # as they lie in memory
    mixed = pixels[:rows].lerp(pixels.index_select(0, partners), share).movedim(-1, 1)
    return mixed, targets[:rows].lerp(targets[partners], share)


def prior_penalty(logits: Tensor) -> Tensor:
    """KL(uniform || the batch's mean prediction), which stops all samples from going to one class."""
    count, classes = logits.shape
    return np.log(count / classes) - logits.log_softmax(dim=1).logsumexp(dim=0).mean()


def negative_entropy(logits: Tensor) -> Tensor:
    log_p = logits.log_softmax(dim=1)
    return (log_p.exp() * log_p).sum(dim=1).mean()
