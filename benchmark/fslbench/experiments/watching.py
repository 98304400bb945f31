"""What looks at a run between epochs: its observers, and the rule that prunes a trial."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from fslbench.errors import one_line
from fslbench.experiments.checkpoint import Checkpoint
from fslbench.observer import Observer
from fslbench.protocols.base import VALIDATION
from fslbench.records import Identity, Record

log = logging.getLogger(__name__)


class Pruned(Exception):
    """A trial fell behind the earlier ones."""

    def __init__(self, curve: list[float | None]) -> None:
        self.curve = curve


class Watchers:
    def __init__(
        self, observers: Iterable[type[Observer]], run: Identity, folder: Path, floors: Sequence[float | None]
    ) -> None:
        """A run is pruned when its best validation score so far lies below that epoch's floor."""
        self._observers: list[Observer] = []
        self._floors, self._told = floors, 0
        for kind in observers:
            try:
                self._observers.append(kind(run, folder))
            except Exception as error:
                _complain(kind, error)

    def __call__(self, checkpoint: Checkpoint) -> None:
        for epoch in range(self._told, checkpoint.epochs_done):
            values = {name: value for name, curve in checkpoint.curves.items() if (value := curve[epoch]) is not None}
            self._tell(lambda observer: observer.epoch(epoch + 1, dict(values)))  # noqa: B023 (called at once)
            if epoch < len(self._floors) and (floor := self._floors[epoch]) is not None:
                curve = checkpoint.curves[VALIDATION][: epoch + 1]
                if all(score is None or score < floor for score in curve):
                    raise Pruned(curve)
        self._told = checkpoint.epochs_done

    def finish(self, record: Record | None) -> None:
        self._tell(lambda observer: observer.finish(record))

    def _tell(self, news: Callable[[Observer], None]) -> None:
        for observer in list(self._observers):
            try:
                news(observer)
            except Exception as error:
                self._observers.remove(observer)
                _complain(type(observer), error)


def _complain(kind: type[Observer], error: Exception) -> None:
    log.warning("the observer %s failed, and is dropped: %s", kind.__name__, one_line(error))
