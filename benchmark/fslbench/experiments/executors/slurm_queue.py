"""The Slurm jobs of a results folder, from its own lists and from `squeue`. It needs no torch and no accounting.

Each submission has a folder, and in it a list for each job array, under the array's job name. The list is written
before the array is submitted, so no kill can leave a job unknown.
"""

import getpass
import json
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fslbench.errors import UserError, unknown
from fslbench.experiments.executors.outcome import Outcome
from fslbench.files import PathLike, atomic_write, saving

FOLDER, CLUSTER_FILE = "slurm", "cluster.txt"
MAX_ARRAY_SIZE = 1000  # Slurm's default limit


@dataclass(frozen=True)
class Task:
    """One job of an array."""

    array: Path
    """Its list."""
    index: int

    @property
    def submission(self) -> str:
        return self.array.parent.name

    @property
    def cluster(self) -> str:
        """The --clusters value of its submission; empty for the local cluster."""
        path = self.array.with_name(CLUSTER_FILE)
        return path.read_text(encoding="utf-8") if path.exists() else ""

    @property
    def _outcome(self) -> Path:
        return self.array.with_suffix(f".{self.index}.outcome")

    def outcome(self) -> Outcome | None:
        return Outcome.model_validate_json(self._outcome.read_bytes()) if self._outcome.exists() else None

    def end(self, outcome: Outcome) -> None:
        with atomic_write(self._outcome) as file:
            file.write(outcome.model_dump_json().encode())


@dataclass(frozen=True)
class SlurmJob:
    id: str
    state: str
    """In Slurm's words, with the reason why it waits."""
    label: str
    key: str
    task: Task

    @property
    def log(self) -> Path:
        return log_file(self.task, self.id)


def log_file(task: Task, job_id: str) -> Path:
    return task.array.parent / "logs" / f"{job_id}_0_log.out"


def write_list(array: Path, jobs: Sequence[tuple[str, str]]) -> None:
    """Each job's key and label."""
    with atomic_write(array) as file:
        file.write(json.dumps(jobs).encode())


def write_cluster(submission_directory: Path, cluster: str) -> None:
    """Record the --clusters value of a submission, if it has one, for later calls of squeue and scancel."""
    if cluster:
        with atomic_write(submission_directory / CLUSTER_FILE) as file:
            file.write(cluster.encode())


def get_max_array_size(cluster: str) -> int:
    """Return how many jobs `cluster` accepts in one array, up to Slurm's default."""
    try:
        config = _call("scontrol", cluster, "show", "config")
    except UserError:  # some sites restrict scontrol
        return MAX_ARRAY_SIZE
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)([0-9]+)", config)
    return max(1, min([MAX_ARRAY_SIZE, *map(int, limits)]))


def live_jobs(results_dir: Path) -> list[SlurmJob]:
    """Those that Slurm still has, and that have neither ended nor been cancelled."""
    arrays = {path.stem: path for path in (results_dir / FOLDER).glob("*/fslbench-*.json")}
    arguments = "--noheader", "--all", "--array", f"--user={getpass.getuser()}", "--format=%i|%K|%T|%r|%j"
    clusters = sorted({Task(path, 0).cluster for path in arrays.values()})
    lines = "\n".join(_call("squeue", cluster, *arguments) for cluster in clusters)
    lists: dict[str, list[list[str]]] = {}
    found = []
    for job_id, index, state, reason, name in re.findall(r"^(\S+?)\|(.*?)\|(\w+)\|(.*?)\|(.*)$", lines, re.MULTILINE):
        if name in arrays and not (task := Task(arrays[name], int(index) if index.isdecimal() else 0)).outcome():
            if name not in lists:
                lists[name] = json.loads(task.array.read_bytes())
            key, label = lists[name][task.index]
            why = f" ({reason})" if state == "PENDING" and reason != "None" else ""
            found.append(SlurmJob(job_id, state.lower() + why, label, key, task))
    return sorted(set(found), key=lambda job: (job.task.array, job.task.index))


def jobs(submission: str | None = None, *, cancel: bool = False, results_dir: PathLike = "results") -> list[SlurmJob]:
    """The results folder's queued and running Slurm jobs, or one submission's. `cancel` ends them; checkpoints stay."""
    results = Path(results_dir).expanduser()
    if not results.is_dir():
        raise UserError(f"there is no results folder {results}; name one with --results-dir")
    if submission and submission not in (known := [path.name for path in (results / FOLDER).glob("*")]):
        raise unknown("submission", submission, known)
    found = [job for job in live_jobs(results) if submission in (None, job.task.submission)]
    if cancel and found:
        # Later arrays go first: the end of a stage would release the runs that wait for it.
        for cluster in {job.task.cluster for job in found}:
            array_ids = {job.id.partition("_")[0] for job in found if job.task.cluster == cluster}
            _call("scancel", cluster, *sorted(array_ids, key=int, reverse=True))
        with saving(results):
            for job in found:  # or a sweep that is waiting would soon take them for killed
                job.task.end(Outcome(status="cancelled"))
    return found


def _call(program: str, cluster: str, *arguments: str) -> str:
    """Return the output of a Slurm `program` for `cluster`, without the variables that would filter its jobs."""
    command = [program, *([f"--clusters={cluster}"] if cluster else []), *arguments]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout
    except FileNotFoundError:
        raise UserError(f"there is no {command[0]} here; run this on the cluster's login node") from None
    except subprocess.CalledProcessError as error:
        raise UserError(f"{command[0]} failed ({' '.join(error.stderr.split())}); try again") from error
