"""Watching a run as it trains."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from fslbench.records import Identity, Record


class Observer:
    """Is told a run's curves. One that raises is dropped with a warning, and the run goes on."""

    name: ClassVar[str]

    def __init__(self, run: Identity, folder: Path) -> None:
        self.run, self.folder = run, folder

    @classmethod
    def check(cls) -> None:
        """Raise `UserError` if it cannot work here. Called before any training."""

    def epoch(self, number: int, values: Mapping[str, float]) -> None:
        """The curves' values after an epoch, counted from 1. A resumed run first repeats the earlier ones."""

    def finish(self, record: Record | None) -> None:
        """Called once at the end, with None if the run was interrupted or pruned."""
