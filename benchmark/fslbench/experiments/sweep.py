"""Methods times protocols times seeds."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import JsonValue

from fslbench.datasets.download import NotFetched, without_downloads
from fslbench.errors import UserError
from fslbench.experiments.blocks import read_blocks
from fslbench.experiments.dispatch import Dispatcher, Placed
from fslbench.experiments.executors.choice import choose_executor
from fslbench.experiments.executors.outcome import Outcome
from fslbench.experiments.grid import Cell, expand
from fslbench.experiments.history import History, mark_reported
from fslbench.experiments.lookup import MethodLike, ProtocolLike
from fslbench.experiments.request import Request, Run
from fslbench.files import PathLike, ensure_writable
from fslbench.records import Record
lazy from fslbench.experiments.sweep_tuning import winners

log = logging.getLogger(__name__)
Status = Literal["ok", "failed", "cancelled", "queued", "due"]


@dataclass(frozen=True)
class SweepRun:
    method: str
    variant: str | None
    protocol: str
    budget: str
    backbone: str
    split: str
    seed: int
    params: dict[str, JsonValue]
    label: str
    """The method or variant, with what was set."""
    status: Status
    reason: str | None
    """Why it failed, or is due, or where it is queued."""
    record: Record | None
    reused: bool
    """Whether it had finished before."""


@dataclass(frozen=True)
class Sweep:
    runs: list[SweepRun]
    skipped: list[str]
    """A note on each pair of method and protocol that does not go together."""

    @property
    def records(self) -> list[Record]:
        return [run.record for run in self.runs if run.record]

    @property
    def failed(self) -> list[SweepRun]:
        return [run for run in self.runs if run.status in ("failed", "cancelled")]


def sweep(
    methods: MethodLike | Sequence[MethodLike] | None = None,
    protocols: ProtocolLike | Sequence[ProtocolLike] | None = None,
    *,
    file: PathLike | None = None,
    seeds: int | str | Sequence[int] | None = None,
    budget: str | None = None,
    backbone: str | None = None,
    weights: PathLike | None = None,
    frozen: bool | None = None,
    split: str | None = None,
    params: Mapping[str, object] | None = None,
    grid: Mapping[str, Sequence[object]] | None = None,
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    tuned: bool | None = None,
    trials: int | None = None,
    space: Mapping[str, Any] | None = None,
    prune: bool | None = None,
    storage: PathLike | None = None,
    executor: str = "local",
    workers: int | None = None,
    threads: int | None = None,
    slurm: Mapping[str, object] | None = None,
    wait: bool = True,
    dry_run: bool = False,
    force: bool = False,
    accept_outdated: bool = False,
    progress: bool = True,
    **options: Any,
) -> Sweep:
    """Carry out the runs that are not finished yet. `options` are `run`'s device, precision, folders and observers.

    The arguments up to `prune` are the keys of a sweep `file`, and override it. A run that fails does not stop the
    others. With `dry_run`, nothing is trained, fetched or written, and each run says why it is due.

    `force` trains every run again. `accept_outdated` counts a record from other code, or from another device or
    precision, as finished, and lets it share a row with new seeds.
    """
    if force and accept_outdated:
        raise UserError("--force and --accept-outdated contradict each other; leave one out")
    given = {
        "methods": methods, "protocols": protocols, "seeds": seeds, "budget": budget, "backbone": backbone,
        "split": split, "params": params, "grid": grid, "variants": variants, "tuned": tuned, "trials": trials,
        "space": space, "prune": prune, "weights": weights, "frozen": frozen,
    }  # fmt: skip
    blocks, in_file = read_blocks(file, {name: value for name, value in given.items() if value is not None})
    cells, skipped = expand(blocks, {**options, "force": force})
    for note in skipped:
        log.warning("%s", note)
    like, resources = cells[0].request, {**in_file, **(slurm or {})} if executor == "slurm" else slurm
    small_runs = len(cells) > 1 and all(cell.request.is_small for cell in cells)
    with (
        choose_executor(executor, workers, threads, resources, like, progress, small_runs=small_runs) as chosen,
        without_downloads() if dry_run else nullcontext(),
    ):
        dispatcher = Dispatcher(chosen)
        if not dry_run:
            ensure_writable(like.results_dir, "--results-dir")
            for cell in cells:  # all the data is checked before anything trains
                dispatcher.place(cell.request)
        settled: Iterable[Request | str] = [cell.request for cell in cells]
        if any(block.tuned or block.trials is not None for block in blocks):
            settled = winners(cells, dispatcher, storage, dry_run, accept_outdated)
        entries = list(_entries(cells, settled, dispatcher))
        if accept_outdated:
            history = History()
            entries = [entry.accept_outdated(history) for entry in entries]
        return Sweep(_preview(entries, dispatcher) if dry_run else _carry_out(entries, dispatcher, wait), skipped)


@dataclass(frozen=True)
class _Entry:
    run: Run
    label: str
    placed: Placed | str
    """Or what keeps it from being placed."""

    def accept_outdated(self, history: History) -> _Entry:
        return self if isinstance(self.placed, str) else replace(self, placed=self.placed.accept_outdated(history))

    def described(self, status: Status, reason: str | None, outcome: Outcome | None = None) -> SweepRun:
        request, setting = self.run.request, self.run.setting
        return SweepRun(
            method=request.method.name,
            variant=request.variant,
            protocol=request.protocol.name,
            budget=setting.budget,
            backbone=setting.backbone.name,
            split=setting.split,
            seed=setting.seed,
            params=self.run.plan.values,
            label=self.label,
            status=status,
            reason=reason,
            record=outcome.record if outcome else None,
            reused=bool(outcome and outcome.reused),
        )


def _entries(cells: list[Cell], settled: Iterable[Request | str], dispatcher: Dispatcher) -> Iterator[_Entry]:
    """In the order of their protocols, so that a worker seldom changes its data. Repeats are dropped."""
    order = {protocol: n for n, protocol in enumerate(dict.fromkeys(cell.request.protocol for cell in cells))}
    seen = set()
    for cell, request in sorted(zip(cells, settled, strict=True), key=lambda pair: order[pair[0].request.protocol]):
        tuned = cell.block.tuned or cell.block.trials is not None
        label = cell.request.label + (" tuned" if tuned and request is not cell.request else "")
        for seed in cell.block.seeds:
            seeded = replace(cell.request if isinstance(request, str) else request, seed=seed)
            try:
                placed = request if isinstance(request, str) else dispatcher.place(seeded)
            except NotFetched as missing:
                placed = missing.advice
            unplaced = (seeded.protocol.name, seeded.backbone.name, seed, label)
            key = unplaced if isinstance(placed, str) else (placed.key, seeded.variant, tuned)
            if key not in seen:
                seen.add(key)
                yield _Entry(dispatcher.checked(seeded) if isinstance(placed, str) else placed.run, label, placed)


def _preview(entries: list[_Entry], dispatcher: Dispatcher) -> list[SweepRun]:
    active, history = dispatcher.executor.active(), History()

    def previewed(entry: _Entry) -> SweepRun:
        if isinstance(placed := entry.placed, str):
            return entry.described("due", placed)
        if outcome := placed.finished(relabel=False):
            return entry.described("ok", None, outcome.model_copy(update={"reused": True}))
        if placed.key in active:
            return entry.described("queued", active[placed.key])
        return entry.described("due", placed.why_due(history))

    return list(map(previewed, entries))


def _carry_out(entries: list[_Entry], dispatcher: Dispatcher, wait: bool) -> list[SweepRun]:
    placed = {n: entry.placed for n, entry in enumerate(entries) if isinstance(entry.placed, Placed)}
    runs = {
        n: entry.described("failed", entry.placed) for n, entry in enumerate(entries) if isinstance(entry.placed, str)
    }
    places, code_hashes = list(placed), {}
    for position, outcome in dispatcher.run(list(placed.values()), wait):
        entry, status = entries[places[position]], outcome.status
        kept: Status = status if status in ("ok", "cancelled", "queued") else "failed"
        runs[places[position]] = entry.described(kept, outcome.error, outcome)
        if outcome.record and outcome.folder:
            code_hash = entry.run.code_hash if outcome.reused else outcome.record.code_hash
            code_hashes[entry.run.request.results_dir / outcome.folder] = code_hash
        if not outcome.reused and kept != "queued":
            record = outcome.record
            result = f"{record.metrics[record.headline]:.2f}" if record and kept == "ok" else outcome.error or kept
            request = entry.run.request
            log.info(
                "[%d/%d] %s on %s, seed %d: %s",
                len(runs),
                len(entries),
                entry.label,
                request.protocol.name,
                request.seed,
                result,
            )
    mark_reported(code_hashes)
    return [runs[n] for n in range(len(entries))]
