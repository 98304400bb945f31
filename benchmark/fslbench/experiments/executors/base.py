"""A job, and what every executor does with it."""

import io
import pickle
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import getitem
from types import LazyImportType
from typing import Self

import cloudpickle

from fslbench.datasets.memory import Memory, remembering
from fslbench.errors import UserError, one_line
from fslbench.experiments.execute import execute
from fslbench.experiments.executors.outcome import Outcome
from fslbench.experiments.request import Request
from fslbench.experiments.runner import Runner
from fslbench.experiments.watching import Pruned
from fslbench.files import Busy
from fslbench.training.runtime import Runtime

_worker_memory: Memory = {}


@dataclass(frozen=True)
class Job:
    key: str
    label: str
    request: Request
    after: tuple[str, ...] = ()
    """The keys of the jobs that must end first, however they end."""
    stages: tuple[int, ...] | None = None
    """In place of the run, train only the protocol's helpers and the stages at these places in `Plan.walk`."""
    floors: tuple[float | None, ...] = ()
    wait: bool = True
    """Whether to wait for another process that has claimed the run."""

    def waiting_for(self, keys: Container[str]) -> Self:
        return replace(self, after=tuple(key for key in self.after if key in keys))

    def perform(self, memory: Memory, progress: bool) -> Outcome:
        try:
            with remembering(memory):
                run = self.request.checked()
                if self.stages is None:
                    return Outcome.of(*execute(run, progress, self.wait, self.floors), self.request.results_dir)
                runner = Runner(
                    run.protocol,
                    run.setting,
                    run.protocol.examiner(run.setting),
                    progress,
                    forced_at=self.request.forced_at,
                )
                plans = list(run.plan.walk())
                runner.fill_cache(run.plan, [plans[position] for position in self.stages])
                return Outcome(status="ok")
        except Busy:
            return Outcome(status="busy")
        except Pruned as pruned:
            return Outcome(status="pruned", curve=pruned.curve)
        except UserError as error:
            return Outcome(status="refused", error=str(error))
        except Exception as error:  # out of memory while loading data, say: it leaves no record
            return Outcome(status="killed", error=one_line(error))

    def packed(self) -> bytes:
        """For `perform_packed`. A class from a script or a notebook travels whole."""
        try:
            _Pickler(packed := io.BytesIO()).dump(self)
            return packed.getvalue()
        except Exception as error:
            raise UserError(
                f"cannot send {self.label} to another process ({one_line(error)}); put its class in a module"
            ) from error


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> object:
        """A script's lazy import that nothing has used yet travels as what it stands for."""
        if isinstance(value, LazyImportType):
            return getitem, ([value.resolve()], 0)
        return super().reducer_override(value)


def perform_packed(packed: bytes, progress: bool) -> Outcome:
    """Called in a worker, with what its own sweep or study has packed."""
    try:
        job: Job = pickle.loads(packed)
    except Exception as error:
        return Outcome(status="refused", error=f"a worker cannot import the method ({one_line(error)}); install it")
    return job.perform(_worker_memory, progress)


class Executor(ABC):
    def __init__(self, runtimes: list[Runtime]) -> None:
        self.runtimes = runtimes
        """The devices and precisions that a job may train in, the likeliest first."""
        self.memory: Memory = {}
        """The datasets that this process has loaded."""

    @abstractmethod
    def run(self, jobs: Sequence[Job], wait: bool) -> Iterator[tuple[Job, Outcome]]:
        """Each job as it ends. `jobs` lists each after those that it waits for. Without `wait`, it may be `queued`."""

    def active(self) -> dict[str, str]:
        """The state of each job, by its key, that an earlier command has left queued or running."""
        return {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:  # noqa: B027 (only some have processes to end)
        pass


def thread_variables(threads: int) -> dict[str, str]:
    return {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}
