"""The executor on a Slurm cluster."""

import logging
import os
import shlex
import shutil
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import submitit
import torch
from submitit.core.utils import FailedJobError, FailedSubmissionError
from submitit.helpers import Checkpointable, clean_env

from fslbench.errors import UserError, unknown
from fslbench.experiments.executors.base import Executor, Job, perform_packed, thread_variables
from fslbench.experiments.executors.outcome import Outcome
from fslbench.experiments.executors.slurm_options import SlurmOptions
from fslbench.experiments.executors.slurm_queue import (
    FOLDER,
    Task,
    get_max_array_size,
    live_jobs,
    log_file,
    write_cluster,
    write_list,
)
from fslbench.experiments.executors.snapshot import copy_code
from fslbench.experiments.request import Request
from fslbench.files import cache_folder, ensure_writable
from fslbench.training.runtime import Runtime

log = logging.getLogger(__name__)
UNLIMITED_MINUTES = 10**7  # what submitit is told of a job without a time limit
MOST_TIMEOUTS = 20
POLL_SECONDS = (1, 30)  # it starts at the first, and slows towards the second
GRACE_SECONDS = 60  # for an ended job's files to show on a network file system

Submitted = tuple[Task, str]
"""With its Slurm id."""


class _Resumable(Checkpointable):
    """On pre-emption or at the time limit, submitit queues the same call again, and the run resumes by itself."""

    def __call__(self, packed: bytes, task: Task) -> None:
        logging.getLogger("fslbench").addHandler(logging.StreamHandler())
        logging.getLogger("fslbench").setLevel(logging.INFO)
        task.end(perform_packed(packed, progress=True))


class Slurm(Executor):
    def __init__(self, like: Request, workers: int | None, threads: int | None, options: Mapping[str, object]) -> None:
        self._options = SlurmOptions.checked(options, threads)
        self._device = "cuda" if like.device == "auto" and self._options.asks_for_gpus else like.device.lower()
        if self._device not in (devices := ("auto", "cpu", "cuda")):
            raise unknown("device for Slurm:", self._device, devices)
        precisions = ("bfloat16", "float32") if like.precision == "auto" else (like.precision,)
        super().__init__(
            [
                replace(Runtime.choose("cpu", precision, like.compile), device=torch.device(device))
                for device in (devices[1:] if self._device == "auto" else [self._device])
                for precision in precisions
            ]
        )
        self._results, self._workers, self._arrays = like.results_dir.absolute(), workers, 0
        self._folder = self._results / FOLDER / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        if "%" in str(self._folder) or not str(self._folder).isprintable():
            raise UserError(f"Slurm cannot keep logs in {str(self._results)!r}; choose a --results-dir without % in it")

    def active(self) -> dict[str, str]:
        return {job.key: f"Slurm job {job.id} is {job.state}" for job in live_jobs(self._results)}

    def run(self, jobs: Sequence[Job], wait: bool) -> Iterator[tuple[Job, Outcome]]:
        queued = {job.key: (job.task, job.id) for job in live_jobs(self._results)}
        needed = {key for job in jobs if job.key not in queued and job.stages is None for key in (job.key, *job.after)}
        jobs = [job for job in jobs if job.key in needed or job.key in queued]
        if new := [job for job in jobs if job.key not in queued]:
            self._submit(new, queued)
        log.info(
            "%d Slurm jobs submitted, and %d were there already; they outlive this command: see `fslbench jobs`",
            *(len(new), len(jobs) - len(new)),
        )
        if wait:
            yield from self._follow({job.key: job for job in jobs}, queued)
        else:
            yield from ((job, Outcome(status="queued")) for job in jobs)

    def _submit(self, jobs: Sequence[Job], queued: dict[str, Submitted]) -> None:
        """An array for each depth of dependence, so that a run which shares nothing waits for nothing."""
        if not (shutil.which("sbatch") and shutil.which("srun")):
            raise UserError("there is no sbatch here; run this on a cluster's login node, or use --executor local")
        ensure_writable(self._folder, "--results-dir")
        requests = [job.request for job in jobs]
        classes = {cls for r in requests for cls in (*r.checked(self.runtimes[0]).classes, *r.observers)}
        depths: dict[str, int] = {}
        levels = defaultdict(list)
        for job in jobs:
            depths[job.key] = max((depths.get(key, 0) + 1 for key in job.after), default=0)
            levels[depths[job.key]].append(job)
        array_size = get_max_array_size(self._options.cluster)
        try:
            write_cluster(self._folder, self._options.cluster)
            code = copy_code(classes, self._folder / "code", self._results)
            for _, level in sorted(levels.items()):
                for start in range(0, len(level), array_size):
                    queued |= self._submit_array(level[start : start + array_size], queued, code)
        except (FailedJobError, FailedSubmissionError, OSError) as error:
            cause = " ".join(str(error).split())[:400]
            raise UserError(f"cannot submit to Slurm ({cause}); mend that, and repeat to submit the rest") from error

    def _submit_array(
        self, jobs: Sequence[Job], queued: Mapping[str, Submitted], code: list[Path]
    ) -> dict[str, Submitted]:
        self._arrays += 1
        array = self._folder / f"fslbench-{self._folder.name}-{self._arrays}.json"
        packed = [replace(job, request=replace(job.request, device=self._device)).packed() for job in jobs]
        tasks = [Task(array, index) for index in range(len(jobs))]
        write_list(array, [(job.key, job.label) for job in jobs])
        options, earlier = self._options, sorted({queued[key][1] for job in jobs for key in job.after})
        variables = thread_variables(options.threads) | {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, [*map(str, code), *sys.path])),
            "PYTHONSAFEPATH": "1",  # or the working folder would come before the copy
            "FSLBENCH_CACHE": str(cache_folder().absolute()),
        }
        executor = submitit.SlurmExecutor(self._folder / "logs", max_num_timeout=MOST_TIMEOUTS)
        executor.update_parameters(
            job_name=array.stem,
            time=options.minutes or UNLIMITED_MINUTES,
            cpus_per_task=options.threads,
            array_parallelism=self._workers or len(jobs),
            dependency=":".join(["afterany", *earlier]) if earlier else None,
            signal_delay_s=min(90, 5 * options.minutes) or 90,
            stderr_to_stdout=True,
            srun_args=["--export=ALL", "--ntasks=1", f"--cpus-per-task={options.threads}"],
            setup=[*options.setup, *(f"export {name}={shlex.quote(value)}" for name, value in variables.items())],
            additional_parameters={
                "requeue": True,
                **options.others,
                **({} if options.minutes else {"time": "UNLIMITED"}),
            },
        )
        inherited_variables = options.inherited_variables
        with clean_env():  # if this process is itself a job, its resources must not pass to the new ones
            os.environ.update(inherited_variables)
            submitted = executor.map_array(_Resumable(), packed, tasks)
        return {job.key: (task, s.job_id) for job, task, s in zip(jobs, tasks, submitted, strict=True)}

    def _follow(self, jobs: dict[str, Job], queued: Mapping[str, Submitted]) -> Iterator[tuple[Job, Outcome]]:
        pause, last_seen = float(POLL_SECONDS[0]), dict.fromkeys(jobs, time.monotonic())
        while jobs:
            time.sleep(pause)
            pause, now = min(1.05 * pause, POLL_SECONDS[1]), time.monotonic()
            try:
                live = {job.task for job in live_jobs(self._results)}
            except UserError as error:  # a busy controller is no reason to give up
                log.warning("%s", error)
                live = {task for task, _ in queued.values()}
            for key in list(jobs):
                task, job_id = queued[key]
                if outcome := task.outcome():
                    yield jobs.pop(key), outcome
                elif task in live:
                    last_seen[key] = now
                elif now - last_seen[key] > GRACE_SECONDS:
                    cause = f"Slurm job {job_id} ended without a result"
                    log.error("%s; see %s", cause, log_file(task, job_id))
                    yield jobs.pop(key), Outcome(status="killed", error=cause)
