from collections.abc import Mapping

from fslbench.errors import UserError, require_extra, unknown
from fslbench.experiments.executors.base import Executor
from fslbench.experiments.executors.local import Processes, ThisProcess
from fslbench.experiments.request import Request
from fslbench.training.runtime import Runtime
lazy from fslbench.experiments.executors.slurm import Slurm

EXECUTORS = ("local", "slurm")
MAX_WORKERS = 1024


def choose_executor(
    name: str,
    workers: int | None,
    threads: int | None,
    slurm: Mapping[str, object] | None,
    like: Request,
    progress: bool,
    isolated: bool = True,
    small_runs: bool = False,
) -> Executor:
    """For runs with the device and results folder of `like`. Unless `isolated`, they train here by default.

    With `small_runs`, several of them share each GPU by default.
    """
    if name not in EXECUTORS:
        raise unknown("executor", name, EXECUTORS)
    for what, count in {"workers": workers, "threads": threads}.items():
        if count is not None and not 1 <= count <= MAX_WORKERS:
            raise UserError(f"the number of {what} must lie between 1 and {MAX_WORKERS:,}, not {count}")
    if name == "slurm":
        require_extra("submitit", "slurm")
        return Slurm(like, workers, threads, slurm or {})
    if slurm:
        raise UserError("Slurm options need --executor slurm; add that, or leave them out")
    runtime = Runtime.choose(like.device, like.precision, like.compile)
    if isolated or workers or threads:
        return Processes(runtime, like.device, workers, threads, progress, small_runs)
    return ThisProcess(runtime, progress)
