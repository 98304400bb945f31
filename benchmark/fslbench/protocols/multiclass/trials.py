"""A series of trials: draw the shots, hallucinate, train the classifier, and count its hits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fslbench.errors import Diverged
from fslbench.protocols.multiclass import classifier
from fslbench.protocols.multiclass.classifier import ClassifierRecipe, Problem
from fslbench.protocols.multiclass.method import Hallucinated, MulticlassMethod
from fslbench.protocols.multiclass.task import ClassFacts, Shots
from fslbench.records import Tally
from fslbench.streams import derive_seed, stream
from fslbench.training.runtime import seed_everything

GROUPS = ("novel", "base", "all", "novel_only")
TOPS = (1, 5)
# Numbers in a stack, counting weights and a batch's activations. On a CPU, a larger one falls out of the cache.
STACK_SIZE = {"cpu": 2**21, "cuda": 2**24, "mps": 2**21}


@dataclass(frozen=True)
class Labelled:
    features: Tensor
    labels: Tensor


def draw_shots(labels: Tensor, shots: int, trials: int, *axes: object) -> Tensor:
    """Rows shaped (trials, classes, shots). A trial's shots include those that it has at any smaller count."""
    classes = labels.cpu().numpy()
    sizes = np.bincount(classes)
    firsts = (np.cumsum(sizes) - sizes)[:, None] + np.arange(shots)
    orders = (np.lexsort((stream("shots", *axes, trial).random(len(classes)), classes)) for trial in range(trials))
    return torch.from_numpy(np.stack([order[firsts] for order in orders])).to(labels.device)


def hallucinated(method: MulticlassMethod, shots: Shots, count: int) -> tuple[Tensor, Tensor | None]:
    """The method's extra features, checked, and their references if it names any."""
    made = method.hallucinate(shots, count) if count > 0 else shots.features[:, :0]
    features, references = (made.features, made.references) if isinstance(made, Hallucinated) else (made, None)
    classes, _, width = shots.features.shape
    if features.shape[::2] != (classes, width) or features.ndim != 3:
        raise ValueError(f"hallucinate() gave the shape {tuple(features.shape)}, not ({classes}, {count}, {width})")
    return _finite(features, "hallucinate"), references


def embedded(method: MulticlassMethod, features: Tensor) -> Tensor:
    """`embed` of features in any shape."""
    flat = features.flatten(0, -2)
    codes = method.embed(flat.clone())  # a method may work in place
    if codes.ndim != 2 or len(codes) != len(flat):
        raise ValueError(f"embed() gave the shape {tuple(codes.shape)} for {len(flat)} features; each needs one row")
    return _finite(codes, "embed").unflatten(0, features.shape[:-1])


def augmented(method: MulticlassMethod, shots: Shots, total: int) -> Tensor:
    """Each class's shots, filled up towards `total` with hallucinations, as the classifier reads them."""
    real = shots.features.clone()
    return embedded(method, torch.cat([real, hallucinated(method, shots, total - real.shape[1])[0]], dim=1))


def _finite(values: Tensor, source: str) -> Tensor:
    if not values.sum().isfinite():
        raise Diverged(f"{source}() gave numbers that are not finite; try a lower learning rate")
    return values.float()


def ranks(scores: Tensor, labels: Tensor) -> Tensor:
    """Each true class's place, from 0. Ties go to the earlier class, and a score that is no number comes last."""
    true = scores.gather(1, labels[:, None])
    earlier = torch.arange(scores.shape[1], device=scores.device) < labels[:, None]
    places = ((scores > true) | ((scores == true) & earlier)).sum(1, dtype=torch.int32)
    return places.masked_fill_(true[:, 0].isnan(), max(TOPS))


def count_hits(scores: Tensor, labels: Tensor, base_images: int, base_classes: int) -> Tensor:
    """Hits by `TOPS` and `GROUPS`, where the first `base_images` rows are of base classes."""
    overall = ranks(scores, labels)
    among_novel = ranks(scores[base_images:, base_classes:], labels[base_images:] - base_classes)
    groups = (overall[base_images:], overall[:base_images], overall, among_novel)
    return torch.stack([(places < top).sum() for top in TOPS for places in groups])


@dataclass
class Trials:
    method: MulticlassMethod
    base: Labelled
    """What every classifier trains on, beside its shots."""
    pool: Tensor
    shots: Tensor
    """Rows of `pool`, as `draw_shots` gives them."""
    facts: ClassFacts
    base_queries: Labelled
    novel_queries: Labelled
    features_per_class: int
    recipe: ClassifierRecipe
    dtype: torch.dtype
    axes: tuple[object, ...]
    """Names the random streams."""
    trains_classifier: bool = True
    """Turns false if the method brings its own scores."""

    def shots_of(self, trial: int) -> Shots:
        """Also seeds the global generators for the trial's hallucinations."""
        seed_everything(*self.axes, "hallucinate", trial)
        return self.facts.shots(self.pool[self.shots[trial]])

    def run(self, rates: Sequence[float], by_class: Tensor | None = None) -> list[dict[str, Tally]]:
        """Every metric's hits in every trial, for each learning rate.

        The two rows of `by_class` gain each class's top-1 hits and its scored images.
        """
        base_classes, base_images = int(self.base.labels.max()) + 1, len(self.base_queries.labels)
        queries = embedded(self.method, torch.cat([self.base_queries.features, self.novel_queries.features]))
        labels = torch.cat([self.base_queries.labels, base_classes + self.novel_queries.labels])
        counts = []
        for scores in self._scores(queries, rates, base_classes):
            counts.append(count_hits(scores, labels, base_images, base_classes))
            if by_class is not None:
                by_class.index_add_(1, labels, torch.stack([ranks(scores, labels) == 0, torch.ones_like(labels)]))
        hits: NDArray[np.int64] = torch.stack(counts).view(-1, len(self.shots), len(TOPS) * len(GROUPS)).cpu().numpy()
        novel_images = len(labels) - base_images
        sizes = dict(zip(GROUPS, (novel_images, base_images, len(labels), novel_images), strict=True))
        names = [(f"top{top}_{group}", sizes[group]) for top in TOPS for group in GROUPS]
        return [
            {name: Tally(count=size, hits=column.tolist()) for (name, size), column in zip(names, table.T, strict=True)}
            for table in hits
        ]

    def _novel(self, trial: int) -> Tensor:
        return augmented(self.method, self.shots_of(trial), self.features_per_class)

    def _scores(self, queries: Tensor, rates: Sequence[float], base_classes: int) -> Iterator[Tensor]:
        """By rate, then by trial. A method's own scores need no rate, and come once."""
        trials, classes = range(len(self.shots)), base_classes + self.shots.shape[1]
        for trial in trials:
            scores = self.method.predict(self._novel(trial), queries)
            if scores is None:
                break
            if scores.shape != (len(queries), classes):
                raise ValueError(f"predict() gave the shape {tuple(scores.shape)}, not {len(queries), classes}")
            self.trains_classifier = False
            yield scores
        else:
            return

        base, width = embedded(self.method, self.base.features), queries.shape[1]
        size = (width + classifier.BATCH) * (classes + self.recipe.hidden_layers * width) + classifier.BATCH * width
        stacks = -(-len(rates) * len(trials) // max(1, STACK_SIZE[base.device.type] // size))
        novel = cache(self._novel) if len(rates) > 1 else self._novel
        problems = (Problem(novel(t), lr, derive_seed(*self.axes, "classifier", t)) for lr in rates for t in trials)
        while chunk := list(islice(problems, -(-len(rates) * len(trials) // stacks))):
            stack = classifier.train(base, self.base.labels, chunk, self.recipe, self.dtype)
            yield from (stack.predict(index, queries) for index in range(len(chunk)))
