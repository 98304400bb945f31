"""Loss terms that several methods use."""

from collections.abc import Callable

import torch
from torch import Tensor


def kl_terms(target_logits: Tensor, logits: Tensor) -> Tensor:
    """t log(t / p) for each sample and class. A row sums to KL(t || p)."""
    log_target = target_logits.log_softmax(dim=1)
    return log_target.exp() * (log_target - logits.log_softmax(dim=1))


def forward_corrected_loss(logits: Tensor, labels: Tensor, transition: Tensor) -> Tensor:
    """-log (p T)_y for each sample, where T[i, j] = P(observed j | true i). It is cross-entropy at T = I."""
    return -torch.logsumexp(logits.log_softmax(dim=1) + transition.log().T[labels], dim=1)


def episode_loss(logits: Tensor) -> Tensor:
    """The cross-entropy of scores shaped (ways, queries, ways), where the queries of row i belong to class i."""
    return -logits.log_softmax(-1).diagonal(dim1=0, dim2=2).mean()


def distances(queries: Tensor, prototypes: Tensor) -> Tensor:
    """The Euclidean distance, not squared, from each of (..., width) queries to each of (classes, width) prototypes."""
    squares = queries.square().sum(-1, keepdim=True) + prototypes.square().sum(-1) - 2 * queries @ prototypes.T
    return squares.clamp(min=1e-12).sqrt()


def gradient_penalty(critic: Callable[[Tensor], Tensor], real: Tensor, fake: Tensor) -> Tensor:
    """(|gradient| - 1)^2 of a Wasserstein critic, averaged over random points between paired rows."""
    between = torch.lerp(fake, real, torch.rand_like(real[..., :1])).detach().requires_grad_()
    (gradient,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    return (gradient.norm(dim=-1) - 1).square().mean()
