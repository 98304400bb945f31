"""Keeps datasets in memory between the runs of one sweep or study."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

MOST_PARTS = 4
Memory = dict[Hashable, Any]
_memory: ContextVar[Memory | None] = ContextVar("datasets", default=None)


@contextmanager
def remembering(memory: Memory) -> Iterator[None]:
    token = _memory.set(memory)
    try:
        yield
    finally:
        _memory.reset(token)


def remembered[PartT](load: Callable[..., PartT], *arguments: Hashable) -> PartT:
    """Call a dataset's `load` or `load_all`, unless it is among the last few that were called while remembering."""
    if (memory := _memory.get()) is None:
        return load(*arguments)
    key: Any = (type(load.__self__), load.__name__, *arguments)  # type: ignore[attr-defined]
    memory[key] = part = memory.pop(key) if key in memory else load(*arguments)
    if len(memory) > MOST_PARTS:
        del memory[next(iter(memory))]
    return part
