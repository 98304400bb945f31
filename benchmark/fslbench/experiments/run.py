"""One run, in this process."""

import logging
from collections.abc import Mapping, Sequence

from fslbench.experiments.execute import execute
from fslbench.experiments.history import mark_reported
from fslbench.experiments.lookup import MethodLike, ProtocolLike
from fslbench.experiments.request import ObserverLike, Request
from fslbench.experiments.survey import Surveyor
from fslbench.files import PathLike
from fslbench.records import TAKE_HOME, Record, Split
lazy from fslbench.experiments.winner import newest_study, with_winner
lazy from fslbench.studies.storage import Storage

log = logging.getLogger(__name__)


def run(
    method: MethodLike,
    protocol: ProtocolLike,
    *,
    budget: str = "quick",
    seed: int = 0,
    params: Mapping[str, object] | None = None,
    backbone: str | None = None,
    weights: PathLike | None = None,
    frozen: bool = False,
    split: Split = "test",
    device: str = "auto",
    precision: str = "auto",
    compile: str = "auto",
    results_dir: PathLike = "results",
    data_dir: PathLike | None = None,
    progress: bool = True,
    tuned: bool | str = False,
    storage: PathLike | None = None,
    observers: Sequence[ObserverLike] = (),
    force: bool = False,
) -> Record:
    """Train `method` on `protocol`, score it, and return the record.

    The same call resumes a run that was stopped, and returns at once for one that finished. A mistake in the request
    raises `UserError` before training starts. A failure in training gives a record whose `status` is "failed".

    `tuned` starts from the winner of the newest study in `storage` that fits, or of the study of that name. `force`
    trains the method again, for a change that its code hash cannot see, and replaces the record.
    """
    request = Request.make(
        method,
        protocol,
        budget=budget,
        seed=seed,
        params=params,
        backbone=backbone,
        weights=weights,
        frozen=frozen,
        split=split,
        device=device,
        precision=precision,
        compile=compile,
        results_dir=results_dir,
        data_dir=data_dir,
        observers=observers,
        force=force,
    )
    if tuned:
        studies = Storage(storage, request.results_dir).studies(request.method.name)
        request = with_winner(request, newest_study(request, studies, Surveyor(), None if tuned is True else tuned))
    record, folder = execute(request.checked(), progress)
    mark_reported({folder: record.code_hash})
    if kept := [name for name in TAKE_HOME if (folder / name).exists()]:
        log.info("to take home from there: %s", ", ".join(kept))
    return record
