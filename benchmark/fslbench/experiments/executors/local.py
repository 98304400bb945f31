"""Executors on this machine."""

import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent import futures
from dataclasses import replace

import loky
import torch
from tqdm import tqdm

from fslbench.experiments.executors.base import Executor, Job, perform_packed, thread_variables
from fslbench.experiments.executors.outcome import Outcome
from fslbench.training.runtime import Runtime

CORES_A_WORKER = 4  # by default: a small network gains little from more
SMALL_RUNS_PER_GPU = 4  # by default: one small run leaves a GPU idle during its host work


class ThisProcess(Executor):
    def __init__(self, runtime: Runtime, progress: bool) -> None:
        super().__init__([runtime])
        self._progress = progress

    def run(self, jobs: Sequence[Job], wait: bool) -> Iterator[tuple[Job, Outcome]]:
        return ((job, job.perform(self.memory, self._progress)) for job in jobs)


def get_visibility_variable() -> str:
    """Return the environment variable that selects GPUs. On ROCm, HIP's takes precedence over CUDA's."""
    uses_hip = torch.version.hip and "HIP_VISIBLE_DEVICES" in os.environ
    return "HIP_VISIBLE_DEVICES" if uses_hip else "CUDA_VISIBLE_DEVICES"


def divide(
    cores: int, gpus: Sequence[str], workers: int | None, threads: int | None, runs_per_gpu: int = 1
) -> list[dict[str, str]]:
    """Each worker's environment. The workers take the GPUs in turn, and equal shares of the cores."""
    gpu_workers = max(len(gpus), min(runs_per_gpu * len(gpus), cores // (threads or 1)))
    workers = workers or gpu_workers or max(1, cores // (threads or CORES_A_WORKER))
    shared = thread_variables(threads or max(1, cores // workers))
    return [shared | ({get_visibility_variable(): gpus[n % len(gpus)]} if gpus else {}) for n in range(workers)]


class Processes(Executor):
    """Workers start when first needed, and keep their imports and data from job to job. One that dies is replaced."""

    def __init__(
        self, runtime: Runtime, device: str, workers: int | None, threads: int | None, progress: bool, small_runs: bool
    ) -> None:
        super().__init__([runtime])
        gpus: list[str] = []
        cores, runs_per_gpu = min(torch.get_num_threads(), loky.cpu_count()), SMALL_RUNS_PER_GPU if small_runs else 1
        if runtime.device.type == "cuda" and ":" in device:
            workers = len(divide(cores, [device], workers, threads, runs_per_gpu))
        elif runtime.device.type == "cuda":
            visible, count = os.environ.get(get_visibility_variable()), torch.cuda.device_count()
            gpus = visible.split(",")[:count] if visible else list(map(str, range(count)))
        self._environments = divide(cores, gpus, workers, threads, runs_per_gpu)
        self._progress = progress and len(self._environments) == 1  # several bars would overwrite each other
        self._workers: dict[int, loky.ProcessPoolExecutor] = {}

    def run(self, jobs: Sequence[Job], wait: bool) -> Iterator[tuple[Job, Outcome]]:
        pending, unfinished = [replace(job, wait=False) for job in jobs], {job.key for job in jobs}
        running: dict[futures.Future[Outcome], tuple[int, Job]] = {}
        while unfinished:
            for slot in sorted(set(range(len(self._environments))) - {slot for slot, _ in running.values()}):
                ready = next((n for n, job in enumerate(pending) if unfinished.isdisjoint(job.after)), None)
                if ready is not None:
                    job = pending.pop(ready)
                    running[self._submit(slot, job)] = slot, job
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                slot, job = running.pop(future)
                outcome = self._outcome(slot, future)
                if outcome.status == "busy":  # another sweep has it, so do the others first
                    pending.append(replace(job, wait=True))
                else:
                    unfinished.remove(job.key)
                    yield job, outcome

    def _submit(self, slot: int, job: Job) -> futures.Future[Outcome]:
        if slot not in self._workers:
            self._workers[slot] = loky.ProcessPoolExecutor(
                1, initializer=_start_worker, initargs=(os.getpid(),), env=self._environments[slot]
            )
        try:
            return self._workers[slot].submit(perform_packed, job.packed(), self._progress)
        except loky.BrokenProcessPool:  # it died while idle
            self._end(slot)
            return self._submit(slot, job)

    def _outcome(self, slot: int, future: futures.Future[Outcome]) -> Outcome:
        if future.exception():
            self._end(slot)
            return Outcome(status="killed", error="its process was killed or crashed, perhaps for lack of memory")
        if future.result().error and self.runtimes[0].device.type == "cuda":
            self._end(slot)  # some CUDA errors spoil a process for good
        return future.result()

    def _end(self, slot: int) -> None:
        self._workers.pop(slot).shutdown(kill_workers=True)

    def __exit__(self, *exception: object) -> None:
        for slot in list(self._workers):
            self._end(slot)


def _start_worker(parent: int) -> None:
    def die_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it, and so knows that the run did not fail
    os.dup2(2, 1)  # what a method prints must not reach stdout
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a kill would leak
    threading.Thread(target=die_with_parent, daemon=True).start()
