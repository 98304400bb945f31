from collections.abc import Mapping
from pathlib import Path

lazy from torch.utils.tensorboard import SummaryWriter

from fslbench.errors import require_extra
from fslbench.observer import Observer
from fslbench.records import Identity, Record


class TensorBoard(Observer):
    """Writes the curves and the final metrics in the run's folder, for `tensorboard --logdir results`."""

    name = "tensorboard"

    def __init__(self, run: Identity, folder: Path) -> None:
        super().__init__(run, folder)
        for earlier in folder.glob("events.out.tfevents.*"):  # a resumed run tells every epoch again
            earlier.unlink()
        self.writer, self.epochs = SummaryWriter(str(folder)), 0

    @classmethod
    def check(cls) -> None:
        require_extra("tensorboard", "tensorboard")

    def epoch(self, number: int, values: Mapping[str, float]) -> None:
        self.epochs = number
        for name, value in values.items():
            self.writer.add_scalar(name, value, number)
        self.writer.flush()

    def finish(self, record: Record | None) -> None:
        for name, value in record.metrics.items() if record else ():
            self.writer.add_scalar(f"metrics/{name}", value, self.epochs)
        self.writer.close()
