"""Draws N-way K-shot episodes, many at once, as rows of a labelled set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fslbench.datasets.base import Labels
from fslbench.datasets.row_cache import Rows
from fslbench.errors import UserError

SupportNoise = Literal["sym", "paired", "outlier"]


@dataclass(frozen=True)
class Sampling:
    """What an episode holds."""

    ways: int
    shots: int
    queries: int
    """Of each class."""
    wrong: int = 0
    """How many of each class's supports show something else."""
    noise: SupportNoise = "sym"
    """Where those come from."""

    @property
    def spares(self) -> int:
        """The further images that each class holds ready, to lend to the others as wrong supports."""
        return {"sym": self.shots, "paired": self.wrong, "outlier": 0}[self.noise] if self.wrong else 0


@dataclass(frozen=True)
class Episodes:
    classes: Labels
    """Shaped (episodes, ways)."""
    support: Rows
    """Shaped (episodes, ways, shots)."""
    queries: Rows
    """Shaped (episodes, ways, queries)."""


def distinct(random: np.random.Generator, sizes: Rows, count: int) -> Rows:
    """For each size, `count` different numbers below it, in random order (Floyd's algorithm)."""
    drawn = np.empty((count, *sizes.shape), np.int64)
    for step in range(count):
        top = sizes - count + step
        candidate = (random.random(sizes.shape) * (top + 1)).astype(np.int64)
        drawn[step] = np.where((drawn[:step] == candidate).any(axis=0), top, candidate)
    return random.permuted(np.moveaxis(drawn, 0, -1), axis=-1)


def repeats(rows: Rows) -> NDArray[np.bool_]:
    """Whether each entry has come before, along the last axis."""
    order = np.argsort(rows, axis=-1, kind="stable")
    repeated = np.empty(rows.shape, bool)
    np.put_along_axis(repeated, order, np.diff(np.take_along_axis(rows, order, -1), prepend=-1) == 0, -1)
    return repeated


class ClassIndex:
    """The rows of each class, or only those of the mask `among`. Messages say by `role` which classes they are,
    and by `besides` which of their images the labels leave out."""

    def __init__(
        self, labels: Labels, names: Sequence[str], role: str, among: NDArray[np.bool_] | None = None, besides: str = ""
    ) -> None:
        self.labels, self.names, self.role, self._besides = labels, names, role, besides
        rows = np.arange(len(labels)) if among is None else np.flatnonzero(among)
        self.rows = rows[np.argsort(labels[rows], kind="stable")]
        self.sizes = np.bincount(labels[rows], minlength=len(names))
        self._starts = np.cumsum(self.sizes) - self.sizes

    def require(self, sampling: Sampling) -> None:
        """Refuse episodes that these classes cannot fill."""
        if len(self.names) < sampling.ways:
            raise UserError(
                f"{sampling.ways}-way episodes need {sampling.ways} {self.role} classes, and there are "
                f"{len(self.names)}; ask for fewer ways"
            )
        needed, smallest = sampling.shots + sampling.queries + sampling.spares, int(self.sizes.argmin())
        if self.sizes[smallest] < needed:
            spares = f", {sampling.spares} to lend as wrong supports" if sampling.spares else ""
            besides = f" besides {self._besides}" if self._besides else ""
            raise UserError(
                f"an episode needs {needed} images of a class ({sampling.shots} shots, {sampling.queries} queries"
                f"{spares}), and the {self.role} class {self.names[smallest]!r} has {self.sizes[smallest]}{besides}; "
                f"ask for fewer, or complete the data"
            )

    def pick(self, random: np.random.Generator, classes: Labels, count: int, besides: Rows | None = None) -> Rows:
        """`count` different rows of each class in `classes`, none of them among that class's `besides`."""
        taken = 0 if besides is None else besides.shape[-1]
        rows = self.rows[self._starts[classes][..., None] + distinct(random, self.sizes[classes], count + taken)]
        if besides is None:
            return rows
        clashes = repeats(np.concatenate([besides, rows], axis=-1))[..., taken:]
        return np.take_along_axis(rows, np.argsort(clashes, axis=-1, kind="stable")[..., :count], -1)

    def draw(
        self, random: np.random.Generator, sampling: Sampling, count: int, queries_from: ClassIndex | None = None
    ) -> Episodes:
        """Clean episodes. No row serves twice in one."""
        for index in (self, queries_from or self):
            index.require(sampling)
        classes = distinct(random, np.full(count, len(self.names)), sampling.ways)
        if queries_from is None:
            rows = self.pick(random, classes, sampling.shots + sampling.queries)
            return Episodes(classes, rows[..., : sampling.shots], rows[..., sampling.shots :])
        support = self.pick(random, classes, sampling.shots)
        return Episodes(classes, support, queries_from.pick(random, classes, sampling.queries, besides=support))
