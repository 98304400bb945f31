"""Carries out one run: reuses what is already done, trains, and records."""

import logging
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from fslbench.errors import UserError, one_line
from fslbench.experiments.history import History
from fslbench.experiments.request import Request, Run
from fslbench.experiments.runner import Runner
from fslbench.experiments.watching import Pruned, Watchers
from fslbench.files import atomic_write, claim, ensure_writable, saving
from fslbench.protocols.base import Scores
from fslbench.records import ARRAYS_NAME, FILE_NAME, FORMAT, MAX_NUMBER, Identity, Record
from fslbench.training import state

log = logging.getLogger(__name__)
CHECKPOINT, TRACEBACK, LOCK = "checkpoint.pt", "traceback.txt", "lock"


def execute(run: Run, progress: bool, wait: bool = True, floors: Sequence[float | None] = ()) -> tuple[Record, Path]:
    """The record and its folder. Raises `Pruned` below the `floors`; without `wait`, `Busy` if another has the run."""
    ensure_writable(run.request.results_dir, "--results-dir")  # before a download, which may be long
    examiner = run.protocol.examiner(run.setting)
    identity = run.identity(examiner.data)
    folder = run.folder(identity, run.setting.runtime)
    if not (record := finished(folder, run.request)):
        ensure_writable(folder, "--results-dir")
        with claim(folder / LOCK, f"training {run.label}", wait):
            if not (record := finished(folder, run.request)):
                folder.mkdir(exist_ok=True)  # whoever had the claim may have pruned the run
                _log_unused_work(folder)
                watchers = Watchers(run.request.observers, identity, folder, floors)
                runner = Runner(run.protocol, run.setting, examiner, progress, watchers, run.request.forced_at)
                return _watched(run, runner, watchers, identity, folder), folder
    log.info("already finished: %s", folder)
    return record, folder


def finished(folder: Path, request: Request, relabel: bool = True) -> Record | None:
    """Return the record in `folder`, if its run succeeded and `request` does not force another.

    With `relabel`, it gains the request's variant, study and declared facts, and leftover files are deleted.
    """
    try:
        record = Record.read(folder / FILE_NAME)
    except UserError:  # absent or damaged: either way, the run is due
        return None
    if record.status != "ok" or (request.forced_at and record.finished < request.forced_at):
        return None
    if relabel:
        labels = {
            "variant": request.variant or record.variant,
            "tuning": request.tuning or record.tuning,
            "facts": record.facts | request.protocol.get_declared_facts(record.split),
        }
        if any(getattr(record, name) != label for name, label in labels.items()):
            record = record.model_copy(update={**labels, "format": FORMAT})
            _write(record, folder)
        _tidy(folder)
    return record


def publish(record: Record, folder: Path, request: Request) -> Record:
    """Write the record, unless the run has succeeded meanwhile in another process. Returns the one that stands."""
    if other := finished(folder, request, relabel=False):
        return other
    _write(record, folder)
    return record


def _log_unused_work(run_directory: Path) -> None:
    for other in History().find_other_executions(run_directory):
        if (other / FILE_NAME).exists() or (other / CHECKPOINT).exists():
            log.info("not reusing %s, which is from other code, or another device or precision", other)


def _write(record: Record, folder: Path) -> None:
    with saving(folder):
        folder.mkdir(parents=True, exist_ok=True)
        record.write(folder / FILE_NAME)


def _tidy(folder: Path) -> None:
    for leftover in (folder / CHECKPOINT, folder / TRACEBACK, folder / LOCK, *folder.glob("*.partial")):
        with suppress(OSError):
            leftover.unlink()


def _watched(run: Run, runner: Runner, watchers: Watchers, identity: Identity, folder: Path) -> Record:
    record = None
    try:
        record = _train(run, runner, identity, folder)
    except UserError:
        if not (record := finished(folder, run.request, relabel=False)):  # else another process removed our files
            raise
    except Pruned:
        _tidy(folder)
        with suppress(OSError):
            folder.rmdir()
        raise
    finally:
        watchers.finish(record)
    return record


def _is_requeue_exit(error: BaseException) -> bool:
    """Return whether `error` is the exit of submitit's signal handler, after which Slurm resumes the run."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return isinstance(error, SystemExit) and frame.f_globals.get("__name__", "").startswith("submitit.")


def _validate_metrics(scores: Scores) -> Scores:
    for name, value in scores.metrics.items():
        if not abs(value) <= MAX_NUMBER:
            raise ValueError(f"the metric {name} is {value:g}, and a record holds at most ±{MAX_NUMBER:g}")
    return scores


def _train(run: Run, runner: Runner, identity: Identity, folder: Path) -> Record:
    scores, error, trace = Scores(), None, ""
    try:
        scores = _validate_metrics(runner.run(run.plan, folder / CHECKPOINT))
    except UserError, Pruned:
        raise
    except (Exception, SystemExit) as failure:
        if _is_requeue_exit(failure):
            raise
        error, trace = one_line(failure), traceback.format_exc()

    checkpoint = runner.checkpoint
    record = run.record(
        identity,
        error,
        runner.examiner.facts,
        seconds=round(runner.seconds, 2),
        metrics=scores.metrics,
        selected_epoch=checkpoint.best_epoch,
        curves=checkpoint.curves,
        outcomes=scores.outcomes,
    )
    with saving(folder):
        if error:
            (folder / TRACEBACK).write_text(trace, encoding="utf-8", errors="backslashreplace")
        elif not finished(folder, run.request, relabel=False):
            with atomic_write(folder / ARRAYS_NAME) as file:
                np.savez_compressed(file, **scores.arrays)  # type: ignore[arg-type]
            with atomic_write(folder / "weights.pt") as file:
                states = {"final": checkpoint.state, "early_stopped": checkpoint.best_state}
                torch.save({name: state.weights(saved) for name, saved in states.items() if saved}, file)
            for name, content in scores.files.items():
                with atomic_write(folder / name) as file:
                    file.write(content)
    record = publish(record, folder, run.request)
    if record.error:
        log.error("the run failed: %s (see %s)", record.error, folder / TRACEBACK)
    else:
        _tidy(folder)
        log.info("recorded in %s", folder)
    return record
