"""What a multi-class method is given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fslbench.errors import UserError
from fslbench.protocols.base import Setting
from fslbench.protocols.task import Task


@dataclass(frozen=True)
class Shots:
    """A few features of each of some classes, with what the protocol knows about those classes."""

    features: Tensor
    """Shaped (classes, shots, width)."""
    _vectors: Tensor | None = None
    _superclasses: Tensor | None = None

    def __len__(self) -> int:
        return len(self.features)

    @property
    def vectors(self) -> Tensor:
        """A row for each class that describes it."""
        return _offered(self._vectors, "class-vectors")

    @property
    def superclasses(self) -> Tensor:
        return _offered(self._superclasses, "superclasses")

    def mean(self, count: int) -> Tensor:
        """Each class's mean shot, `count` times over."""
        return self.features.mean(1, keepdim=True).expand(-1, count, -1)

    def sample(self, count: int) -> Tensor:
        """For each class, `count` of its shots, drawn with replacement."""
        classes, shots, _ = self.features.shape
        chosen = torch.randint(shots, (classes, count, 1), device=self.features.device)
        return self.features.take_along_dim(chosen, dim=1)


@dataclass(frozen=True)
class ClassFacts:
    """Class vectors and superclasses, a row for each class, as far as the protocol offers them."""

    vectors: Tensor | None
    superclasses: Tensor | None

    def __getitem__(self, classes: Tensor | list[int]) -> ClassFacts:
        return ClassFacts(*(None if table is None else table[classes] for table in (self.vectors, self.superclasses)))

    def shots(self, features: Tensor) -> Shots:
        return Shots(features, self.vectors, self.superclasses)


@dataclass(frozen=True)
class Episode:
    """A rehearsal of the few-shot problem on base classes."""

    support: Shots
    queries: Tensor
    """Shaped (ways, queries, width); none is among the supports."""
    others: Tensor
    """The base classes that are not in the episode, shuffled."""
    progress: float
    """How far through its epoch the episode lies, between 0 and 1."""


class MulticlassTask(Task):
    """The frozen features of the base classes' training images. It holds nothing of any other class."""

    def __init__(
        self,
        setting: Setting,
        features: Tensor,
        labels: Tensor,
        names: Sequence[str],
        head: nn.Module,
        facts: ClassFacts,
    ) -> None:
        super().__init__(setting, {})
        self.features, self.labels, self.head = features, labels, head
        self.classes, self.width = len(names), features.shape[1]
        self._names, self._facts = names, facts
        self._grouped, self._sizes = labels.argsort(stable=True), labels.bincount()
        self._starts = self._sizes.cumsum(0) - self._sizes
        self.class_means = torch.stack([features[rows].mean(0) for rows in self.class_rows()])

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def class_vectors(self) -> Tensor:
        return _offered(self._facts.vectors, "class-vectors")

    @property
    def superclasses(self) -> Tensor:
        return _offered(self._facts.superclasses, "superclasses")

    def class_rows(self) -> Sequence[Tensor]:
        """The rows of each base class."""
        return self._grouped.split(self._sizes.tolist())

    def sample(self, classes: Tensor) -> Tensor:
        """For each entry of `classes`, of any shape, a random row of that class."""
        places = torch.randint(2**31, classes.shape, device=self.device) % self._sizes[classes]
        return self._grouped[self._starts[classes] + places]

    def episodes(self, count: int, ways: int, shots: int, queries: int) -> Iterator[Episode]:
        """Episodes of `ways` classes, or of all if there are fewer. Equal arguments give every method the same."""
        smallest = int(self._sizes.argmin())
        if (size := int(self._sizes[smallest])) < shots + queries:
            raise UserError(
                f"an episode takes {shots + queries} images of a class, but {self._names[smallest]!r} has {size} "
                f"for training; lower `shots` or `queries`"
            )
        random = self.generator("episodes")
        shuffled = torch.randperm(len(self), generator=random).to(self.device)
        shuffled = shuffled[self.labels[shuffled].argsort(stable=True)]
        order = torch.rand(count, self.classes, generator=random).argsort(dim=1).to(self.device)
        classes = order[:, :ways, None]
        # A run of neighbours in a shuffled class is a sample without replacement.
        places = torch.randint(2**31, classes.shape, generator=random) + torch.arange(shots + queries)
        rows = shuffled[self._starts[classes] + places.to(self.device) % self._sizes[classes]]
        for index in range(count):
            features = self.features.index_select(0, rows[index].flatten()).unflatten(0, rows.shape[1:])
            support = self._facts[order[index, :ways]].shots(features[:, :shots])
            yield Episode(support, features[:, shots:], order[index, ways:], (index + 0.5) / count)


def _offered(table: Tensor | None, need: str) -> Tensor:
    if table is None:
        raise UserError(f"the method uses {need}, which this protocol lacks; add {need!r} to its `needs`")
    return table
