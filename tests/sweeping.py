"""Methods for sweeps, in a module that worker processes can import, and ways to look at the results."""

import os
import signal
import time
from pathlib import Path

from fslbench import NoisyLabelMethod, Range, Stage, TrainingParams
from fslbench.records import FILE_NAME, Record

DIGITS = "digits-sym20"


class DiaryParams(TrainingParams):
    pause: float = 0
    diary: str = "diary.txt"


class Diarist(NoisyLabelMethod):
    """Notes each epoch that it trains, in a file."""

    name = "diarist"
    Params = DiaryParams
    presets = {"quick": {"epochs": 2}}
    space = {"lr": Range(0.01, 0.3, log=True)}

    def train_epoch(self, epoch):
        print("a method may print")
        super().train_epoch(epoch)
        time.sleep(self.params.pause)
        with Path(self.params.diary).open("a") as file:
            file.write(f"{self.name} {self.params.lr} {self.task.next_seed('diary') % 10**6} {epoch} {os.getpid()}\n")


class Teacher(Diarist):
    name = "teacher"


class Pupil(Diarist):
    name = "pupil"

    @classmethod
    def stages(cls, params):
        return {"teacher": Stage(Teacher, {"diary": params.diary})}


class Fails(Diarist):
    name = "fails"

    def train_epoch(self, epoch):
        if not Path("mended").exists():
            raise MemoryError("out of memory")
        super().train_epoch(epoch)


class Dies(Diarist):
    name = "dies"

    def train_epoch(self, epoch):
        if not Path("mended").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        super().train_epoch(epoch)


def diary(path="diary.txt"):
    """For each epoch trained: the method, its rate, a number for the seed and epoch, the epoch, and the process."""
    return [tuple(line.split()) for line in Path(path).read_text().splitlines()] if Path(path).exists() else []


def every_record(results="results"):
    """Unlike `read_records`, this keeps repeats."""
    return [Record.read(path) for path in sorted(Path(results).rglob(FILE_NAME))]


def files_in(folder="results"):
    return {path.name for path in Path(folder).rglob("*") if path.is_file()}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found
