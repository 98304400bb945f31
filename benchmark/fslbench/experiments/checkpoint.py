"""A stage's progress, and its file."""

import logging
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Self
from zipfile import ZipFile

import torch

from fslbench.files import atomic_write, saving

log = logging.getLogger(__name__)


@dataclass
class Checkpoint:
    epochs_done: int = 0
    seconds: float = 0
    curves: dict[str, list[float | None]] = field(default_factory=dict)
    state: dict[str, Any] | None = None
    best_epoch: int | None = None
    best_score: float | None = None
    best_state: dict[str, Any] | None = None

    @classmethod
    def load(cls, path: Path, device: torch.device, not_before: datetime | None = None) -> Self:
        """Return what was saved at `path`, or a fresh start if there is nothing, or nothing since `not_before`."""
        if not path.exists() or (not_before and path.stat().st_mtime < not_before.timestamp()):
            return cls()
        try:
            with ZipFile(path) as archive:  # torch does not check its own checksums
                if archive.testzip():
                    raise ValueError("wrong checksum")
            return cls(**torch.load(path, map_location=device, weights_only=True))
        except Exception:
            log.warning("the checkpoint %s is damaged; training starts again", path)
            return cls()

    def save(self, path: Path) -> None:
        with saving(path.parent), atomic_write(path) as file:
            torch.save(vars(self), file)

    def add_epoch(self, values: dict[str, float | None]) -> None:
        """Extend every curve, with None where this epoch has no value for it."""
        for name in {**self.curves, **values}:
            self.curves.setdefault(name, [None] * self.epochs_done).append(values.get(name))
        self.epochs_done += 1
