"""Scores a method on many episodes: each image is embedded once, and episodes go through in batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fslbench.datasets.episodes import ClassIndex, Sampling
from fslbench.datasets.support_noise import corrupted
from fslbench.errors import Diverged, UserError
from fslbench.protocols.episodic.method import QUERY_BATCH, EpisodicMethod
from fslbench.streams import stream
from fslbench.training import state
from fslbench.training.augment import plain
from fslbench.training.batches import Images

BLOCK = 500  # episodes drawn from one stream: part of the protocol, unlike the batches that they are scored in
BATCH_NUMBERS = {"cpu": 2**20, "cuda": 2**26, "mps": 2**20}  # features per batch; more miss a CPU's cache


@dataclass(frozen=True)
class Questions:
    """Episodes as they are put to a method, with the queries in random order."""

    support: NDArray[np.int64]
    queries: NDArray[np.int64]
    answers: NDArray[np.int64]


def questions(index: ClassIndex, sampling: Sampling, count: int, *axes: object) -> Iterator[Questions]:
    """`count` episodes, in blocks. With wrong supports, they are the clean ones in all else."""
    for start in range(0, count, BLOCK):
        random, size = stream("episodes", *axes, sampling.ways, sampling.shots, start), min(BLOCK, count - start)
        clean = index.draw(random, sampling, size)
        order = random.permuted(np.tile(np.arange(sampling.ways * sampling.queries), (size, 1)), axis=1)
        queries = np.take_along_axis(clean.queries.reshape(size, -1), order, axis=1)
        yield Questions(corrupted(random, index, sampling, clean).support, queries, order // sampling.queries)


class Scorer:
    """Puts episodes of some images to a method that is in evaluation mode."""

    def __init__(self, method: EpisodicMethod, images: Images) -> None:
        self._method, self._images = method, images
        if method.adapts:
            self._live = [t for module in state.modules(vars(method)) for t in module.state_dict().values()]
            self._saved = [tensor.clone() for tensor in self._live]
        else:
            self._features = torch.cat([method.embed(batch) for batch in images.in_order()])

    def scores(self, support: NDArray[np.int64], queries: NDArray[np.int64]) -> Iterator[Tensor]:
        """For each batch of episodes."""
        together, device = 1, self._images.device
        if not self._method.adapts:
            numbers = (support[0].size + queries[0].size) * self._features[0].numel()
            most = max(BATCH_NUMBERS.values()) if self._method.iterates else BATCH_NUMBERS[device.type]
            together = max(1, most // numbers)
        batches = (
            torch.from_numpy(np.ascontiguousarray(rows)).to(device).split(together) for rows in (support, queries)
        )
        for support_rows, query_rows in zip(*batches, strict=True):
            scores = self._classify(self._gather(support_rows), self._gather(query_rows))
            if scores.shape != (shape := (*query_rows.shape, support.shape[1])):
                raise ValueError(f"classify() gave the shape {tuple(scores.shape)}, where {shape} is needed")
            yield scores

    def predictions(self, asked: Questions) -> NDArray[np.int64]:
        best = [(scores.argmax(-1), scores.isfinite().all()) for scores in self.scores(asked.support, asked.queries)]
        predicted, finite = zip(*best, strict=True)
        if not torch.stack(finite).all():
            raise Diverged("classify() gave numbers that are not finite; try a lower learning rate")
        return torch.cat(predicted).cpu().numpy()

    def require_inductive(self, asked: Questions) -> None:
        """Refuse a method that scores one query alone otherwise than among the rest."""

        def first_scores(queries: NDArray[np.int64]) -> Tensor:
            with torch.random.fork_rng([self._images.device] if self._images.device.type == "cuda" else []):
                return next(self.scores(asked.support[:1], queries))[0, 0]

        among, alone = first_scores(asked.queries[:1]), first_scores(asked.queries[:1, :1])
        if (among - alone).abs().max() > 1e-3 * among.abs().max():
            raise UserError(
                f"{self._method.name} scores a query differently when the episode's other queries are left out; if "
                f"it is meant to be transductive, add {QUERY_BATCH!r} to its `oracles`"
            )

    def _gather(self, rows: Tensor) -> Tensor:
        if self._method.adapts:
            values = next(self._images.draw([rows.flatten()], [plain], torch.Generator()))[0]
        else:
            values = self._features.index_select(0, rows.flatten())
        return values.unflatten(0, rows.shape)

    def _classify(self, support: Tensor, queries: Tensor) -> Tensor:
        if not self._method.adapts:
            return self._method.classify(support, queries)
        with torch.enable_grad():
            scores = self._method.classify(support, queries).detach()
        if self._live:
            torch._foreach_copy_(self._live, self._saved)
        return scores
