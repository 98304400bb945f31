"""The tuning that a sweep does or uses before its runs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from fslbench.datasets.download import NotFetched
from fslbench.experiments.dispatch import Dispatcher
from fslbench.experiments.grid import Cell
from fslbench.experiments.history import read_readable
from fslbench.experiments.request import Request
from fslbench.experiments.space import search_space
from fslbench.experiments.tune import Tuner, drive
from fslbench.experiments.winner import newest_study, with_winner
from fslbench.files import PathLike
from fslbench.params import Space
from fslbench.studies.storage import Storage


def _find_recorded_winner(cell: Cell, space: Space, dispatcher: Dispatcher) -> Request | None:
    """Return the cell's request with the parameters of its last record that was tuned alike, under any code."""
    placed = dispatcher.place(cell.request)
    records = read_readable(placed.folders[0].parent.glob(f"{cell.request.split}-*")).values()
    for record in sorted(records, key=lambda record: record.last_reported, reverse=True):
        tuned_params = placed.identity.params | {name: record.params.get(name) for name in space}
        expected = placed.identity.model_copy(update={"params": tuned_params})
        is_tuned_alike = record.tuning and (record.tuning.trials, record.tuning.space) == (cell.block.trials, space)
        if is_tuned_alike and record.compute_row_key() == expected.compute_row_key():
            return replace(cell.request, params=record.params, tuning=record.tuning)
    return None


def winners(
    cells: Sequence[Cell], dispatcher: Dispatcher, storage: PathLike | None, dry_run: bool, accept_outdated: bool
) -> list[Request | str]:
    """Each cell's request with its study's winner, or why it has none. One with nothing to tune keeps its preset."""
    kept = Storage(storage, cells[0].request.results_dir)
    studies = cache(kept.studies)
    tuners: dict[str, Tuner] = {}

    def source(cell: Cell) -> Tuner | Request | str:
        request, block = cell.request, cell.block
        searchable = request.method.Params.model_fields.keys() - request.params.keys()
        changes = {name: searched for name, searched in block.space.items() if name in searchable}
        if not block.tuned and block.trials is None:
            return request
        tunable = bool(space := search_space(dispatcher.checked(request), changes))
        try:
            if block.trials is not None and tunable:
                if accept_outdated and (recorded := _find_recorded_winner(cell, space, dispatcher)):
                    return recorded
                trial = replace(request, split="validation", variant=None, forced_at=None)
                tuner = Tuner(trial, changes, block.trials, block.prune, kept, dispatcher)
                tuner = tuners.setdefault(tuner.study.name, tuner)
                tuner.wanted = max(tuner.wanted, block.trials)
                return tuner
            if not tunable:
                return request
            return with_winner(request, newest_study(request, studies(request.method.name), dispatcher.surveyor))
        except NotFetched as missing:
            return missing.advice

    def settled(cell: Cell, found: Tuner | Request | str) -> Request | str:
        if not isinstance(found, Tuner):
            return found
        if found.study.trials < found.wanted:
            return f"its study has {found.study.trials} of {found.wanted} trials"
        return with_winner(cell.request, found.study) if found.study.winner else "every trial of its study failed"

    sources = list(map(source, cells))
    if not dry_run:
        drive(list(tuners.values()), dispatcher)
    return list(map(settled, cells, sources, strict=True))
