from pathlib import Path
from typing import Literal, Self

from fslbench.records import Frozen, Record


class Outcome(Frozen):
    """How a job ended. It was `refused` for a cause that the user can mend, and `busy` if another process had it."""

    status: Literal["ok", "failed", "pruned", "refused", "killed", "cancelled", "busy", "queued"]
    error: str | None = None
    record: Record | None = None
    folder: str | None = None
    """The record's, below the results folder."""
    curve: list[float | None] = []
    """A pruned trial's validation scores."""
    reused: bool = False

    @classmethod
    def of(cls, record: Record, folder: Path, results_dir: Path) -> Self:
        below = folder.relative_to(results_dir).as_posix()
        return cls(status=record.status, error=record.error, record=record, folder=below)
