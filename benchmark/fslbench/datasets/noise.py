"""Synthetic label noise. Every new label is drawn from the true one, so flips never chain."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray
lazy from scipy.stats import truncnorm

from fslbench.datasets.base import LabelledImages, Labels
from fslbench.datasets.image_files import ImageFiles

BLOCK = 5
KINDS = {
    "sym": "exactly that share of the labels is redrawn from all classes, so some come out right",
    "symother": "each label moves, with that probability, to one of the other classes",
    "asym": "exactly that share of the images is chosen, and those of a confusable class take its look-alike's label",
    "asymblock": "each label moves, with that probability, to the next class in its block of five indices",
    "pair": "each label moves, with that probability, to the next class",
}


@dataclass(frozen=True)
class Noise:
    kind: str
    percent: Decimal
    """Exact, since floor(0.29 * 100) is 28 in floating point."""
    classes: int
    confusions: Mapping[int, int] = field(default_factory=dict)

    def destinations(self) -> NDArray[np.float64]:
        """Row i: where a label of class i goes once it is chosen for corruption."""
        identity = np.eye(self.classes)
        match self.kind:
            case "sym":
                return np.full_like(identity, 1 / self.classes)
            case "symother":
                return (1 - identity) / (self.classes - 1)
            case "asym":
                return identity[[self.confusions.get(source, source) for source in range(self.classes)]]
            case "asymblock":
                return identity[np.roll(np.arange(self.classes).reshape(-1, BLOCK), -1, axis=1).ravel()]
            case "pair":
                return np.roll(identity, 1, axis=1)
        raise ValueError(f"no noise is called {self.kind!r}")

    def transition(self) -> NDArray[np.float64]:
        """T[i, j] = P(observed j | true i)."""
        rate = float(self.percent) / 100
        return (1 - rate) * np.eye(self.classes) + rate * self.destinations()

    def corrupt(self, labels: Labels, random: np.random.Generator) -> Labels:
        if self.kind in ("sym", "asym"):
            chosen = random.permutation(len(labels)) < int(self.percent * len(labels) / 100)
        else:
            chosen = random.random(len(labels)) < float(self.percent) / 100
        observed = labels.copy()
        for source, destinations in enumerate(self.destinations()):
            moving = chosen & (labels == source)
            observed[moving] = random.choice(self.classes, size=moving.sum(), p=destinations)
        return observed


def move_from_each_class(
    labels: Labels, classes: int, percent: Decimal, to_next: bool, random: np.random.Generator
) -> Labels:
    """Give exactly that share of each class, rounded, the label of any other class, or of the next."""
    observed = labels.copy()
    for rows in np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1]):
        moving = random.permutation(rows)[: round(percent * len(rows) / 100)]
        observed[moving] += 1 if to_next else random.integers(1, classes, len(moving))
    return observed % classes


def instance_dependent(
    data: LabelledImages, noise: Noise, projections: np.random.Generator, random: np.random.Generator
) -> Labels:
    """The noise of Xia et al. 2020. Each image has its own chance of a wrong label, normal around the rate, and a
    random projection of its pixels, valued 0 to 255, chooses which.
    """
    rate, spread = float(noise.percent) / 100, 0.1
    chances = truncnorm.ppf(random.random(len(data)), -rate / spread, (1 - rate) / spread, rate, spread)
    moves = random.random(len(data)) < chances
    pixels = (data.images.read(32) if isinstance(data.images, ImageFiles) else data.images).reshape(len(data), -1)
    observed = data.labels.copy()
    for source in range(noise.classes):
        moving = moves & (data.labels == source)
        scores = pixels[moving] @ projections.standard_normal((pixels.shape[1], noise.classes))
        scores[:, source] = -np.inf
        observed[moving] = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)  # a draw from their softmax
    return observed


def counted_transition(true: Labels, observed: Labels, classes: int) -> NDArray[np.float64]:
    """T[i, j]: the share of true class i that is labelled j. A class with no image keeps its label."""
    counts = np.bincount(classes * true + observed, minlength=classes**2).reshape(classes, classes)
    counts += np.diag(counts.sum(axis=1) == 0)
    return counts / counts.sum(axis=1, keepdims=True)
