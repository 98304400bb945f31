"""Two networks, each trained semi-supervised on the other's division of the labels."""

import logging
import operator
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from fslbench import (
    Batch,
    Network,
    NoisyLabelMethod,
    Optimiser,
    Range,
    TrainingParams,
    View,
    compute_on_host,
    low_component,
    mode,
    run_step,
)
from fslbench_plugins.noisy_labels.dividemix import mixmatch

log = logging.getLogger(__name__)
Division = tuple[Tensor, Tensor]
"""An epoch's rows, and for each the probability that its label is clean."""


class DivideMix(NoisyLabelMethod):
    """DivideMix: two networks split the labels by loss for each other, and treat the doubtful ones as missing."""

    class Params(TrainingParams):
        warm_up_epochs: int = Field(10, ge=0)
        """Epochs of plain cross-entropy before co-training."""
        warm_up_batch_size: int = Field(128, ge=2, le=1_000_000)
        """Images a step in those; later, batch_size counts the labelled images, and as many are unlabelled."""
        confidence_penalty: float = Field(0, ge=0)
        """The weight of the negative entropy in the warm-up, which keeps losses apart under asymmetric noise."""
        clean_threshold: float = Field(0.5, ge=0, lt=1)
        """A sample keeps its label if the probability that it is clean exceeds this."""
        loss_history: int = Field(1, ge=1, le=100)
        """Over how many epochs the losses are averaged before the mixture is fitted."""
        views: int = Field(2, ge=1, le=100)
        """M: augmented copies of each image."""
        temperature: float = Field(0.5, gt=0)
        """T: the lower, the sharper the targets."""
        mixup_alpha: float = Field(4, gt=0)
        """The mixing share is drawn from Beta(alpha, alpha)."""
        unlabelled_weight: float = Field(25, ge=0)
        """lambda_u: the weight of the squared error on unlabelled samples, once ramped up."""
        ramp_epochs: float = Field(16, gt=0)
        """Epochs from the end of the warm-up until then."""
        forward_unlabelled: bool = True
        """If off, unlabelled samples serve only as partners for mixing."""
        drop_last: bool = Field(False, exclude_if=operator.not_)
        """Whether co-training leaves out the short last batch of a pass, whose changing size is slow on a GPU."""

    name = "dividemix"
    citation = "Li, Socher and Hoi 2020"
    static_steps = True
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {
        "quick": {
            "epochs": 50,
            "batch_size": 64,
            "weight_decay": 3e-3,
            "warm_up_epochs": 25,
            "loss_history": 5,
            "views": 1,
            "mixup_alpha": 0.75,
        },
        "standard": {
            "batch_size": 128,
            "lr": 0.1,
            "warm_up_epochs": 6,
            "warm_up_batch_size": 256,
            "ramp_epochs": 6,
            "views": 1,
            "mixup_alpha": 0.75,
            "drop_last": True,
        },
        "paper": {"batch_size": 64, "lr_drop_every": 150, "lr_drop_factor": 0.1},
        "quick:digits-*": {"lr": 0.2, "weight_decay": 1e-2},
        "*:*-clean": {"unlabelled_weight": 0},
        "*:*-sym[12]?": {"unlabelled_weight": 0},
        "*:*-sym90": {"unlabelled_weight": 50, "clean_threshold": 0.6, "loss_history": 5},
        "*:*-asym*": {"unlabelled_weight": 0, "confidence_penalty": 1},
        "*:*-pair*": {"unlabelled_weight": 0, "confidence_penalty": 1},
        "*:cifar10n-aggregate": {"unlabelled_weight": 0},
        "*:cifar10n-random?": {"unlabelled_weight": 0},
        "*:cifar100-sym*": {"unlabelled_weight": 150},
        "*:cifar100-instance*": {"unlabelled_weight": 150},
        "*:cifar100-sym[12]?": {"unlabelled_weight": 25},
        "*:cifar100n-*": {"unlabelled_weight": 150},
        # A small network is unsure of whole classes among a hundred, and the paper's threshold drops all their labels.
        **{
            f"quick:cifar100{noise}*": {"unlabelled_weight": 25, "clean_threshold": 0.1}
            for noise in ("-sym", "-instance", "n-")
        },
        "*:clothing1m": {
            "confidence_penalty": 1,
            "mixup_alpha": 0.5,
            "unlabelled_weight": 0,
            "forward_unlabelled": False,
        },
        "standard:cifar100*": {"warm_up_epochs": 15},
        "paper:cifar100*": {"warm_up_epochs": 30},
        "paper:clothing1m": {
            "epochs": 81,
            "batch_size": 32,
            "lr_drop_every": 41,
            "warm_up_epochs": 2,
            "warm_up_batch_size": 64,
        },
    }
    space = {
        **NoisyLabelMethod.space,
        "unlabelled_weight": Range(0, 150),
        "mixup_alpha": Range(0.2, 4, log=True),
        "clean_threshold": Range(0.3, 0.8),
    }

    def setup(self) -> None:
        if self.params.warm_up_epochs >= self.params.epochs:
            log.warning("this run ends before co-training starts; set warm_up_epochs below %d", self.params.epochs)
        self.networks = [self.task.network(), self.task.network()]
        self.optimisers = [Optimiser(network.parameters(), self.params) for network in self.networks]
        self.past_losses: list[list[Tensor]] = [[], []]

    def train_epoch(self, epoch: int) -> None:
        if epoch < self.params.warm_up_epochs:
            for learner in (0, 1):
                self.warm_up(learner, epoch)
        else:
            divisions = [self.divide(judge, epoch) for judge in (0, 1)]
            for learner in (0, 1):
                self.co_train(learner, divisions[1 - learner], epoch)

    def warm_up(self, learner: int, epoch: int) -> None:
        for batch in self.task.batches(self.params.warm_up_batch_size, views=[self.warm_up_view()]):
            run_step(self.train_warm_up_step, learner, batch, epoch + batch.progress)

    def train_warm_up_step(self, network_index: int, batch: Batch, epoch: float) -> None:
        logits = self.networks[network_index](batch.images)
        loss = cross_entropy(logits, batch.labels)
        if self.params.confidence_penalty:
            loss = loss + self.params.confidence_penalty * mixmatch.negative_entropy(logits)
        self.optimisers[network_index].minimise(loss, epoch)
        self.log(loss=loss)

    def divide(self, judge: int, epoch: int) -> Division:
        rows = self.task.draw()
        losses = torch.full_like(self.task.labels, torch.nan, dtype=torch.float32)
        losses[rows] = mixmatch.scaled(self.label_losses(self.networks[judge], rows))
        self.past_losses[judge] = [*self.past_losses[judge], losses][-self.params.loss_history :]
        return rows, low_component(torch.stack(self.past_losses[judge])[:, rows].nanmean(dim=0))

    def co_train(self, learner: int, division: Division, epoch: int) -> None:
        """One pass over the labelled samples. With none, it is a warm-up epoch; with no others, MixUp alone."""
        rows, clean = division
        keeps = clean > self.params.clean_threshold
        labelled, unlabelled = rows[keeps], rows[~keeps]
        self.log(labelled_share=len(labelled) / len(rows), fallback=min(len(labelled), len(unlabelled)) < 2)
        if len(labelled) < 2:
            self.warm_up(learner, epoch)
            return
        by_row = clean.new_zeros(len(self.task)).index_put_((rows,), clean)
        others = self.endless_batches(unlabelled)
        with mode(self.networks[1 - learner], training=False):
            for batch in self.draw_batches(labelled):
                other = next(others, None)
                run_step(self.co_train_step, learner, batch, by_row[batch.indices], other, epoch + batch.progress)

    def draw_batches(self, indices: Tensor) -> Iterator[Batch]:
        """Return one shuffled pass over `indices`. With `drop_last`, a random remainder is left out."""
        batch_size = self.params.batch_size
        if self.params.drop_last and len(indices) > batch_size:
            indices = indices[torch.randperm(len(indices))[len(indices) % batch_size :].to(indices.device)]
        return self.task.batches(batch_size, indices, self.views())

    def endless_batches(self, rows: Tensor) -> Iterator[Batch]:
        for _ in count() if len(rows) >= 2 else ():
            yield from self.draw_batches(rows)

    def co_train_step(self, learner: int, batch: Batch, clean: Tensor, other: Batch | None, epoch: float) -> None:
        params, network = self.params, self.networks[learner]
        guess = self.mean_prediction([network], batch)
        pairs = [(batch, mixmatch.refined_labels(batch.labels, clean, guess))]
        if other is not None:
            pairs.append((other, self.mean_prediction(self.networks, other)))
        images = torch.cat([view for part, _ in pairs for view in part.views[-params.views :]])
        targets = torch.cat([mixmatch.sharpen(t, params.temperature).repeat(params.views, 1) for _, t in pairs])

        labelled = params.views * len(batch.labels)
        rows = len(images) if params.forward_unlabelled else labelled
        images, targets = mixmatch.mixup(images, targets, params.mixup_alpha, rows)
        logits = network(images)
        loss = cross_entropy(logits[:labelled], targets[:labelled]) + mixmatch.prior_penalty(logits)
        if rows > labelled:
            weight = compute_on_host(self.get_unlabelled_weight, epoch)
            loss = loss + weight * mse_loss(logits[labelled:].softmax(dim=1), targets[labelled:])
        self.optimisers[learner].minimise(loss, epoch)
        self.log(loss=loss)

    def get_unlabelled_weight(self, epoch: float) -> float:
        params = self.params
        return params.unlabelled_weight * min((epoch - params.warm_up_epochs) / params.ramp_epochs, 1)

    @torch.no_grad()
    def mean_prediction(self, networks: Sequence[Network], batch: Batch) -> Tensor:
        views = batch.views[: self.params.views]
        return torch.stack([network(view).softmax(dim=1) for network in networks for view in views]).mean(dim=0)

    def warm_up_view(self) -> View:
        return self.task.weak

    def views(self) -> list[View]:
        """The first M give the targets, and the last M are trained on."""
        return [self.task.weak] * self.params.views

    def predict(self, images: Tensor) -> Tensor:
        return self.networks[0](images) + self.networks[1](images)

    def trust(self) -> Tensor:
        """The probability of being clean, averaged over both networks' mixtures."""
        losses = (mixmatch.scaled(self.label_losses(network)) for network in self.networks)
        return torch.stack([low_component(values) for values in losses]).mean(dim=0)
