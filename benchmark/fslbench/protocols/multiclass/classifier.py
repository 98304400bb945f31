"""The final classifier. Many are trained at once, as a stack: one for each trial and learning rate."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fslbench.streams import stream
from fslbench.training.optimiser import apply_adam

BATCH, BETA1, INITIAL_STD = 100, 0.5, 0.02


@dataclass(frozen=True)
class ClassifierRecipe:
    hidden_layers: int
    """Each as wide as the features, with batch norm and ReLU."""
    steps: int
    weight_decay: float


@dataclass(frozen=True)
class Problem:
    """One classifier's training, apart from the base features, which all share."""

    novel: Tensor
    """Shaped (novel classes, features of each, width)."""
    lr: float
    seed: int
    """Draws the first weights and the batches, so that neither depends on what else is in the stack."""


class Stack:
    """Classifiers of one shape. Activations are laid out (classifier, unit, sample), as batch norm wants them."""

    def __init__(self, seeds: Sequence[int], widths: Sequence[int], device: torch.device) -> None:
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]

        def normal(*shape: int) -> Tensor:
            return torch.stack([INITIAL_STD * torch.randn(shape, generator=g) for g in generators]).to(device)

        def filled(value: float, width: int) -> Tensor:
            return torch.full((len(seeds), width), value, device=device)

        self.weights = [normal(outputs, inputs) for inputs, outputs in pairwise(widths)]
        self.biases = [filled(0.0, width) for width in widths[1:]]  # in a hidden layer, batch norm's
        self.gains = [filled(1.0, width) for width in widths[1:-1]]
        self.statistics = [(filled(0.0, width), filled(1.0, width)) for width in widths[1:-1]]
        self.parameters = [tensor.requires_grad_() for tensor in (*self.weights, *self.biases, *self.gains)]

    def forward(self, inputs: Tensor, training: bool = False, which: slice = slice(None)) -> Tensor:
        """The logits of the classifiers `which`, computed in the precision of `inputs`."""
        weights, biases, gains = (
            tensors if training else [tensor[which] for tensor in tensors]
            for tensors in (self.weights, self.biases, self.gains)
        )
        for weight, bias, gain, (mean, variance) in zip(weights, biases, gains, self.statistics, strict=False):
            units = torch.bmm(weight.to(inputs.dtype), inputs)
            running = mean[which].flatten(), variance[which].flatten()
            normed = functional.batch_norm(
                units.flatten(0, 1)[None], *running, gain.flatten(), bias.flatten(), training
            )
            inputs = normed.relu().view_as(units)
        return torch.bmm(weights[-1].to(inputs.dtype), inputs).float().add_(biases[-1][..., None])

    def predict(self, index: int, queries: Tensor) -> Tensor:
        """One classifier's (queries, classes) logits."""
        return self.forward(queries.T[None], which=slice(index, index + 1))[0].T


def base_share(base_classes: int, novel_classes: int) -> int:
    """How many features of a batch are base ones, so that every class is about as likely."""
    return max(1, BATCH * base_classes // (base_classes + novel_classes))


def draw_batches(seed: int, steps: int, base_count: int, novel_count: int, share: int) -> tuple[Tensor, Tensor]:
    """For each step, `share` base rows without replacement, and novel rows with it for the rest of the batch."""
    random, needed = stream("batches", seed), steps * share
    base = np.concatenate([random.permutation(base_count) for _ in range(-(-needed // base_count))])[:needed]
    novel = random.integers(novel_count, size=(steps, BATCH - share))
    return torch.from_numpy(base).view(steps, share), torch.from_numpy(novel)


def train(
    base: Tensor, labels: Tensor, problems: Sequence[Problem], recipe: ClassifierRecipe, dtype: torch.dtype
) -> Stack:
    """Train a classifier for each problem, by Adam on cross-entropy. Products run in `dtype`; weights are float32."""
    device, width, base_classes = base.device, base.shape[1], int(labels.max()) + 1
    novel_classes = len(problems[0].novel)
    share = base_share(base_classes, novel_classes)
    table = torch.cat([base.to(dtype), *(problem.novel.flatten(0, 1).to(dtype) for problem in problems)])
    novel_labels = base_classes + torch.arange(novel_classes, device=device)
    answers = torch.cat([labels, *(novel_labels.repeat_interleave(problem.novel.shape[1]) for problem in problems)])
    drawn, start = [], len(base)
    for problem in problems:
        count = novel_classes * problem.novel.shape[1]
        base_rows, novel_rows = draw_batches(problem.seed, recipe.steps, len(base), count, share)
        drawn.append(torch.cat([base_rows, start + novel_rows], dim=1))
        start += count

    widths = [width] * (1 + recipe.hidden_layers) + [base_classes + novel_classes]
    stack = Stack([problem.seed for problem in problems], widths, device)
    moments = [[torch.zeros_like(parameter) for parameter in stack.parameters] for _ in range(2)]
    groups, start = [], 0  # neighbours of one learning rate share an update
    for lr, members in groupby(problem.lr for problem in problems):
        part = slice(start, start := start + len(list(members)))
        slices = [[t.detach()[part] for t in tensors] for tensors in (stack.parameters, *moments)]
        groups.append((lr, part, [*slices, [torch.zeros((), device=device) for _ in stack.parameters]]))
    minus_one = torch.full((len(problems), 1, BATCH), -1.0, device=device)
    for rows in torch.stack(drawn, dim=1).flatten(1).to(device):
        with torch.enable_grad():
            logits = stack.forward(table.index_select(0, rows).view(-1, BATCH, width).mT, training=True)
        errors = (
            logits.detach()
            .softmax(1)
            .scatter_add_(1, answers.index_select(0, rows).view(-1, 1, BATCH), minus_one)
            .div_(BATCH)
        )
        gradients = torch.autograd.grad(logits, stack.parameters, errors)
        for lr, part, (parameters, *state) in groups:
            own = [gradient[part].contiguous() for gradient in gradients]
            apply_adam(parameters, own, state, lr, BETA1, recipe.weight_decay)
    return stack
