"""ProtoNets that learn only from the queries with the smallest losses."""

import torch
from pydantic import Field
from torch import Tensor

from fslbench import Adam, EpisodeBatch, EpisodicMethod, EpisodicParams, Range, Scalar, compute_on_host, query_losses


class DroppingParams(EpisodicParams):
    noise_rate: float = Field(0.3, ge=0, lt=1)
    """The share of labels that the method takes to be wrong, and drops. It is not told the real one."""
    drop_from: float = Field(0, ge=0, le=1)
    """The share of the training that passes before any is dropped."""
    drop_ramp: float = Field(0.1, ge=0, le=1)
    """The share of the training over which the dropped share then rises."""

    def dropped(self, epoch: float) -> float:
        since = epoch / self.epochs - self.drop_from
        return 0 if since < 0 else self.noise_rate * (min(1, since / self.drop_ramp) if self.drop_ramp else 1)

    def count_kept(self, epoch: float, query_count: int) -> int:
        """Return how many of an episode's `query_count` queries are kept at a fractional epoch: at least one."""
        return max(1, int((1 - self.dropped(epoch)) * query_count + 1e-9))

    def select_queries(self, losses: Tensor, epoch: float) -> Tensor:
        """Return the mask of the queries that are kept, for `losses` shaped (..., queries)."""
        return mask_lowest(losses, compute_on_host(self.count_kept, epoch, losses.shape[-1]))


DROPPING_PRESETS = {budget: {"drop_from": 0.15, "drop_ramp": 0.15} for budget in ("quick", "standard")}
DROPPING_SPACE = {**EpisodicMethod.space, "noise_rate": Range(0.05, 0.5), "drop_from": Range(0, 0.6)}


def mask_lowest(losses: Tensor, count: Scalar) -> Tensor:
    """Return a mask of the `count` smallest `losses` along the last dimension."""
    return losses.detach().argsort(stable=True).argsort() < count


def kept_mean(values: Tensor, kept: Tensor) -> Tensor:
    """0 if none is kept."""
    return (values * kept).sum() / kept.sum().clamp(min=1)


class SelfPacedProtoNet(EpisodicMethod):
    """ProtoNet with self-paced learning: each episode's largest query losses are left out."""

    name = "protonet-spl"
    citation = "a baseline of Que and Yu 2024, after Kumar, Packer and Koller 2010"
    static_steps = True
    Params = DroppingParams
    presets = DROPPING_PRESETS
    space = DROPPING_SPACE

    def loss(self, batch: EpisodeBatch, epoch: float) -> Tensor:
        losses = self.query_losses(self.embed(self.images(batch)), batch)
        return kept_mean(losses, self.params.select_queries(losses, epoch))


class CoTeachingParams(DroppingParams):
    drop_ramp: float = Field(0.05, ge=0, le=1)
    """The share of the training over which the dropped share then rises."""
    plus: bool = False
    """Co-teaching+: only the queries on which the two networks disagree are considered."""
    plus_from: float = Field(0.1, ge=0, le=1)
    """The share of the training that is plain Co-teaching before that."""


def lowest_among(losses: Tensor, eligible: Tensor, dropped: float) -> Tensor:
    """`mask_lowest` within each episode's eligible queries; all of those, if that would leave none."""
    ranks = losses.detach().masked_fill(~eligible, torch.inf).argsort(stable=True).argsort()
    counts = ((1 - dropped) * eligible.sum(-1, keepdim=True).double() + 1e-9).floor()
    return eligible & ((ranks < counts) | (counts == 0))


class CoTeachingProtoNet(EpisodicMethod):
    """Two ProtoNets see the same episode, and each learns from the queries that the other finds easy."""

    name = "protonet-coteaching"
    citation = "a baseline of Que and Yu 2024, after Han et al. 2018 and Yu et al. 2019"
    Params = CoTeachingParams
    presets = DROPPING_PRESETS
    space = DROPPING_SPACE

    def setup(self) -> None:
        self.network, self.peer = self.task.network(outputs=0), self.task.network(outputs=0)
        self.optimiser = Adam([*self.network.parameters(), *self.peer.parameters()], self.params)

    def train_step(self, batch: EpisodeBatch, epoch: float) -> None:
        params, images = self.params, self.images(batch)
        scores = torch.stack([self.classify(*batch.split(network(images))) for network in (self.network, self.peer)])
        losses = query_losses(scores, batch.labels)
        if params.plus and epoch >= params.plus_from * params.epochs:
            first, second = scores.argmax(-1)
            if not (disputed := first != second).any():
                return
            chosen = lowest_among(losses, disputed, params.dropped(epoch))
        else:
            chosen = params.select_queries(losses, epoch)
        loss = kept_mean(losses[0], chosen[1]) + kept_mean(losses[1], chosen[0])
        self.optimiser.minimise(loss, epoch)
        self.log(loss=loss / 2, kept_queries=chosen.float().mean())
