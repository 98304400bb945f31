"""What the runner needs from a family of protocols."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from fslbench.datasets.base import Dataset
from fslbench.method import Method
from fslbench.params import Params
from fslbench.records import Hits, Split, Tally
from fslbench.training.backbones import Backbone, Regime
from fslbench.training.runtime import Runtime

VALIDATION = "validation_score"
"""The curve that selects an epoch. Higher is better."""
PIXELS = "pixels"
"""The need of a method that a frozen backbone's features do not meet."""


@dataclass(frozen=True)
class Budget:
    description: str
    backbone: str
    max_epochs: int
    """A run that trains a stage for longer is kept but not ranked."""
    params: Mapping[str, object]
    """The training recipe, for each method that has parameters of these names."""
    limits: Mapping[str, int] = field(default_factory=dict)
    """Like `max_epochs`, for other parameters that lengthen training."""


@dataclass(frozen=True)
class Setting:
    """Everything about a run except its method."""

    budget: str
    backbone: type[Backbone]
    seed: int
    split: Split
    runtime: Runtime
    data_folder: Path


@dataclass
class Scores:
    metrics: dict[str, float] = field(default_factory=dict)
    outcomes: dict[str, Hits | Tally] = field(default_factory=dict)
    arrays: dict[str, NDArray[np.generic]] = field(default_factory=dict)
    """Too large for the record, and saved beside it."""
    files: dict[str, bytes] = field(default_factory=dict)
    """For the user to take away, by their names."""


@dataclass
class Trained:
    """A method whose training is over."""

    method: Any
    curves: dict[str, list[float | None]]
    selected_epoch: int | None
    """The best on validation data, counted from 1."""
    rewind: Callable[[], None]
    """Puts the method back as it was at that epoch."""


class Supervisor(ABC):
    """Holds the data that a stage trains on, hands out tasks that contain no answers, and watches the training."""

    training_data: str
    """The fingerprint of what training and validation see, which keys cached stages."""

    @abstractmethod
    def task(self, oracles: tuple[str, ...], epochs: int) -> Any:
        """A fresh task, for one stage of so many epochs."""

    @abstractmethod
    def monitor(self, method: Any, final_stage: bool) -> dict[str, float]:
        """Return the curves' values after an epoch. Only the final stage may be scored on test data.

        Without `VALIDATION` among them, no epoch is selected and the last one counts.
        """


class Trainer(ABC):
    """The runner, as an examiner may use it. What it trains is cached, and returned in evaluation mode."""

    @abstractmethod
    def train_helper(self, method: type[Method[Any]], params: Params, supervisor: Supervisor) -> tuple[Any, str]:
        """A method of the protocol's own, such as a feature extractor, and a key that changes whenever it would."""

    @abstractmethod
    def rehearse(self, supervisor: Supervisor) -> Any:
        """The run's own method, trained on other data."""


class Examiner(Supervisor):
    """Holds one run's data, and scores the method."""

    data: str
    """The fingerprint of all the data that the run uses, before any seeded draw."""
    facts: dict[str, JsonValue]
    shares_training: ClassVar[bool] = False
    """Whether `monitor` never meets test data, so that the final stage too is cached for other runs."""
    by_class = False
    """Whether to add each class's accuracy to the facts."""

    def load(self) -> None:
        """Decode images or compute frozen features. Called first, only if the run is due, and off the clock."""

    def report_classes(self, names: Sequence[str], hits: NDArray[Any], counts: NDArray[Any]) -> None:
        self.facts["class_accuracy"] = {
            name: {"accuracy": 100 * int(hit) / int(count) if count else None, "scored": int(count)}
            for name, hit, count in zip(names, hits, counts, strict=True)
        }

    def prepare(self, trainer: Trainer) -> None:
        """Train what the tasks or the scoring rest on. Called once, before `task`, and only if the run is due."""

    @abstractmethod
    def score(self, trained: Trained) -> Scores:
        """The run's results. Called in evaluation mode and float32."""


class Protocol(ABC):
    """A pattern of protocol names; an instance is one protocol."""

    name: str
    """On the class, the pattern. On an instance, the protocol's canonical name."""
    family: ClassVar[str]
    version: ClassVar[int]
    headline: ClassVar[str]
    """The metric that ranks and tunes. Higher is better."""
    metrics: ClassVar[Mapping[str, str]]
    """What each metric means."""
    oracles: ClassVar[tuple[str, ...]] = ()
    """The hidden facts that a method may ask for."""
    offers: frozenset[str] = frozenset()
    """What the data comes with, for a method's `needs`."""
    description: str
    dataset: type[Dataset]
    budgets: Mapping[str, Budget]
    recipes: ClassVar[Mapping[Regime, Mapping[str, object]]] = {}
    """Changes to every method's preset, where the backbone starts from trained weights."""
    regime: Regime | None = None

    def on(self, backbone: type[Backbone]) -> Self:
        """The protocol as it is with that backbone."""
        changed = copy.copy(self)
        changed.regime = backbone.regime
        return changed

    def lacks(self, needs: Iterable[str]) -> list[str]:
        return [need for need in needs if (self.regime == "frozen" if need == PIXELS else need not in self.offers)]

    @property
    def reference(self) -> str:
        """What `--protocol` takes for it."""
        return self.name

    @property
    def base_name(self) -> str:
        """The name less any suffix that leaves training as it is. Presets match this."""
        return self.name

    @classmethod
    @abstractmethod
    def parse(cls, name: str, datasets: Mapping[str, type[Dataset]]) -> Self | None:
        """The protocol of that lower-case name, or None if the name does not follow the pattern."""

    @classmethod
    @abstractmethod
    def examples(cls, datasets: Mapping[str, type[Dataset]]) -> list[str]:
        """Common names, to list and to suggest."""

    def get_declared_facts(self, split: Split) -> dict[str, JsonValue]:
        """Return facts that the user declares and that change no result. A finished record is updated with them."""
        return {}

    def check(self, params: Params) -> None:  # noqa: B027 (most protocols take any)
        """Raise `UserError` for a method's parameters that could train but not be scored here."""

    @abstractmethod
    def examiner(self, setting: Setting) -> Examiner:
        """Load the data. With `split="validation"`, load no test data."""
