"""What every method has, whatever its family."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, SupportsFloat

lazy import torch

from fslbench.params import Params, Space
from fslbench.static_steps import call_after_step


@dataclass(frozen=True)
class Stage:
    """Another method's training, which a method builds on. It is trained once and cached."""

    method: type[Method[Any]]
    params: Mapping[str, object] = field(default_factory=dict)
    """Changes to that method's preset."""
    select: Literal["last", "best"] = "last"
    """Its final state, or its best on validation data."""


class Method[TaskT](ABC):
    """An algorithm. Subclass a family's method class rather than this one.

    Attributes that `setup` assigns (modules, optimisers, tensors, arrays, numbers, and lists or dicts of them) are
    checkpointed and restored. A name with a leading underscore is not: use one for what `setup` can rebuild.
    """

    name: ClassVar[str]
    family: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when a change alters results, so that old and new records are not pooled."""
    citation: ClassVar[str] = ""
    caveat: ClassVar[str] = ""
    """What a reader must know beside its figures. Records keep it, and tables print it."""
    Params: ClassVar[type[Params]] = Params
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {}
    """Parameters by budget (`"quick"`), or by budget and protocol pattern (`"paper:cifar10-asym*"`, `"*:digits-*"`).

    `"fine-tuned"` and `"frozen"` go on top where the backbone is so, and `"check"` shortens the plugin check's runs.
    """
    space: ClassVar[Space] = {}
    oracles: ClassVar[tuple[str, ...]] = ()
    """Hidden facts that the method asks to be told. Its records and leaderboard rows name them."""
    needs: ClassVar[tuple[str, ...]] = ()
    """What the data must come with, such as "class-vectors" or "pixels". A run that lacks it is refused."""
    static_steps: ClassVar[bool] = False
    """Whether every `run_step` issues the same operations on the same memory, and so can be replayed as a CUDA graph.

    A subclass that defines any method must declare it again. `plugin check` tests the declaration.
    """

    def __init__(self, task: TaskT, params: Any, earlier: Mapping[str, Any]) -> None:
        self._task, self._params, self._earlier = task, params, earlier
        self._logged: defaultdict[str, list[SupportsFloat]] = defaultdict(list)

    @property
    def task(self) -> TaskT:
        return self._task

    @property
    def params(self) -> Any:
        """An instance of the class's `Params`."""
        return self._params

    @property
    def earlier(self) -> Mapping[str, Any]:
        """The trained methods that `stages` asked for, in evaluation mode."""
        return self._earlier

    @classmethod
    def stages(cls, params: Any) -> Mapping[str, Stage]:
        """What must be trained before this method, by a name of its choice."""
        return {}

    @classmethod
    def epochs_for(cls, params: Any) -> int:
        """Override this where the parameter `epochs` belongs to an earlier stage."""
        return getattr(params, "epochs", 0)

    @classmethod
    def oracles_for(cls, params: Any) -> tuple[str, ...]:
        """Override this where it depends on a parameter which hidden facts the method needs."""
        return cls.oracles

    @classmethod
    def needs_for(cls, params: Any) -> tuple[str, ...]:
        """Override this where it depends on a parameter what the data must come with."""
        return cls.needs

    @abstractmethod
    def setup(self) -> None:
        """Build networks, optimisers and per-sample state."""

    @abstractmethod
    def train_epoch(self, epoch: int) -> None:
        """Train for one epoch, counted from 0. The global random generators are already seeded for it."""

    def log(self, **values: Any) -> None:
        """Add numbers or one-element tensors to the record's curves, as their mean over the epoch."""
        for name, value in values.items():
            call_after_step(self._append_to_log, name, value.detach() if hasattr(value, "detach") else value)

    def _append_to_log(self, name: str, value: SupportsFloat) -> None:
        self._logged[name].append(value)

    def drain_log(self) -> dict[str, float]:
        """The means logged since the last call. Only here does logging wait for the device."""
        logged, self._logged = self._logged, defaultdict(list)
        return {name: sum(_numbers(values)) / len(values) for name, values in logged.items()}


def _numbers(values: list[Any]) -> list[float]:
    """Values on a GPU come over in one transfer."""
    if all(getattr(value, "is_cuda", False) for value in values):
        return torch.stack([value.reshape(()) for value in values]).tolist()
    return list(map(float, values))
