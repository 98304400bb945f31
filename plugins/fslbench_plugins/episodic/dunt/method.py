import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from fslbench import Adam, CropAndJitter, EpisodeBatch, EpisodicMethod, Range, gradient_penalty, mode, select_branch
from fslbench_plugins.episodic.dunt.auxiliary import (
    PENALTY_WEIGHT,
    auxiliary_loss,
    chosen_task,
    critic_network,
    diversity,
)
from fslbench_plugins.episodic.dunt.cleansing import leave_one_out_losses, trusted_rows
from fslbench_plugins.episodic.small_loss import DROPPING_SPACE, DroppingParams, kept_mean


class DuntParams(DroppingParams):
    query_cleansing: bool = True
    """Whether queries that look wrongly labelled are left out."""
    support_cleansing: bool = True
    """Whether such supports are."""
    auxiliary: bool = True
    """Whether the network also learns to match unlabelled images with their augmented views."""
    selection: bool = True
    """Whether those images are chosen for their diversity."""
    critic: bool = True
    """Whether a Wasserstein critic draws their features and the labelled images' together."""
    cleansing: Literal["episode", "pool"] = "episode"
    """episode: an image is judged against its episode's classes. pool: against all the base classes."""
    cleanse_every: int = Field(2, ge=1)
    """Epochs between the judgements of `pool`."""
    loss_threshold: float | None = Field(None, gt=0)
    """With `episode`, drop the queries whose loss is above this, and not a share of them: gamma_th."""
    primary_weight: float = Field(0.95, ge=0, le=1)
    """Of the labelled task's loss; the auxiliary task's gets the rest: alpha_1."""
    critic_weight: float = Field(0.01, ge=0)
    """Of the critic's distance: alpha_2."""
    auxiliary_ways: int = Field(5, ge=2)
    """Unlabelled images in an auxiliary task."""
    auxiliary_queries: int = Field(3, ge=1)
    """Augmented views of each."""
    upend: bool = True
    """Whether half of those views are flipped top to bottom."""
    candidates: int = Field(8, ge=1, le=1000)
    """Auxiliary tasks that selection chooses one from."""
    diversity_threshold: float | None = Field(None, ge=1)
    """Take the first candidate that is more diverse than this, and not the most diverse: gamma_div."""


class Dunt(EpisodicMethod):
    """ProtoNet on cleansed episodes, beside diverse unlabelled tasks whose features a critic aligns with theirs."""

    name = "dunt"
    citation = "Que and Yu 2024, from its slides and released code"
    static_steps = True
    caveat = (
        "DUNT's sources leave open the noise's kind and rate, the backbone, the unlabelled pool, how supports are "
        "cleansed, and the thresholds gamma_th and gamma_div. Those values are fslbench's, so these figures do not "
        "reproduce the published ones."
    )
    Params = DuntParams
    presets = {"*": {"cleansing": "pool", "drop_from": 0.15, "drop_ramp": 0}}
    space = {**DROPPING_SPACE, "primary_weight": Range(0.7, 1), "critic_weight": Range(1e-3, 0.1, log=True)}

    @classmethod
    def needs_for(cls, params: Any) -> tuple[str, ...]:
        return ("pixels",) if params.auxiliary or params.critic else ()

    def setup(self) -> None:
        super().setup()
        self.trusted: Tensor | None = None
        self.critic = critic_network(self.network.body.width).to(self.task.device)
        self.critic_optimiser = Adam(self.critic.parameters(), self.params)
        self._strong = CropAndJitter(0.5, self.task.mirror, self.params.upend, 0.4, 0.1, 0.8, grey_chance=0.2)

    @torch.no_grad()
    def judge(self, images: Tensor) -> Tensor:
        """Features in evaluation mode, which leave no trace in batch norm."""
        with mode(self.network, training=False):
            return self.embed(images)

    def batches(self, epoch: int) -> Iterator[EpisodeBatch]:
        params, sampling = self.params, self.sampling()
        since = epoch - math.ceil(params.drop_from * params.epochs - 1e-9)
        if params.cleansing == "episode":
            if params.support_cleansing and since >= 0:
                crowded = replace(sampling, shots=5 if sampling.shots == 1 else 2 * sampling.shots)
                return map(self.best_supports, self.task.episodes(params.episodes, crowded, params.episodes_per_step))
        elif (params.support_cleansing or params.query_cleansing) and since >= 0 and not since % params.cleanse_every:
            features, least = self.task.apply(self.judge), sampling.shots + sampling.queries
            self.trusted = trusted_rows(
                features, self.task.labels, 1 - params.dropped(epoch + 1), least, params.temperature
            )
        masks = (self.trusted if wanted else None for wanted in (params.support_cleansing, params.query_cleansing))
        return self.task.episodes(params.episodes, sampling, params.episodes_per_step, *masks)

    def best_supports(self, batch: EpisodeBatch) -> EpisodeBatch:
        candidates = self.judge(self.task.images(batch.support.flatten())).unflatten(0, batch.support.shape)
        best = leave_one_out_losses(candidates, self.params.temperature).topk(self.params.shots, largest=False).indices
        return replace(batch, support=batch.support.gather(-1, best), planted=batch.planted.gather(-1, best))

    def kept_queries(self, losses: Tensor, epoch: float) -> Tensor:
        params = self.params
        cleanses_queries = params.cleansing == "episode" and params.query_cleansing
        if not cleanses_queries or select_branch(operator.lt, epoch, params.drop_from * params.epochs):
            return torch.ones_like(losses, dtype=torch.bool)
        return params.select_queries(losses, epoch) if params.loss_threshold is None else losses < params.loss_threshold

    def auxiliary_images(self) -> Tensor:
        """A task's anchors, and then their views."""
        params, pool = self.params, self.task.unlabelled
        tasks = pool.draw(params.candidates if params.selection else 1, params.auxiliary_ways)
        if params.selection:
            diversities = diversity(self.judge(pool.images(tasks.flatten())).unflatten(0, tasks.shape))
            tasks = tasks[chosen_task(diversities, params.diversity_threshold)]
        views = pool.images(tasks.T.repeat(1, params.auxiliary_queries).flatten(), self._strong)
        return torch.cat([pool.images(tasks[0]), views])

    def train_step(self, batch: EpisodeBatch, epoch: float) -> None:
        params, images = self.params, self.images(batch)
        count = len(images)
        if params.auxiliary or params.critic:  # in one batch, or batch norm would hide the gap between the two
            images = torch.cat([images, self.auxiliary_images()])
        primary, unlabelled = self.embed(images).tensor_split([count])
        losses = self.query_losses(primary, batch)
        kept = self.kept_queries(losses, epoch)
        primary_loss = kept_mean(losses, kept)
        loss = params.primary_weight * primary_loss
        if params.auxiliary:
            anchors, views = unlabelled.tensor_split([params.auxiliary_ways])
            matching = auxiliary_loss(anchors, views, params.temperature)
            loss = loss + (1 - params.primary_weight) * matching
            self.log(auxiliary_loss=matching)
        if params.critic:
            survivors = torch.cat([kept.new_ones(batch.support.numel()), kept.flatten()])
            self.train_critic(primary.detach(), survivors, unlabelled.detach(), epoch)
            distance = self.distance(primary, survivors, unlabelled)
            loss = loss + params.critic_weight * distance
            self.log(critic_distance=distance)
        self.optimiser.minimise(loss, epoch)
        self.log(loss=primary_loss)

    def distance(self, primary: Tensor, survivors: Tensor, unlabelled: Tensor) -> Tensor:
        """The critic's estimate of the Wasserstein distance, W."""
        return kept_mean(self.critic(primary), survivors) - self.critic(unlabelled).mean()

    def train_critic(self, primary: Tensor, survivors: Tensor, unlabelled: Tensor, epoch: float) -> None:
        pairs = min(len(primary), len(unlabelled))
        real = primary[(torch.rand_like(primary[:, 0]) + survivors).topk(pairs).indices]
        fake = unlabelled[torch.rand_like(unlabelled[:, 0]).topk(pairs).indices]
        penalty = gradient_penalty(self.critic, real, fake)
        self.critic_optimiser.minimise(PENALTY_WEIGHT * penalty - self.distance(primary, survivors, unlabelled), epoch)
