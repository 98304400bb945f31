"""Checks records: against themselves, or by training again."""

import tempfile
from pathlib import Path
from typing import Any

from fslbench.errors import UserError
from fslbench.files import PathLike, caching_in
from fslbench.records import FILE_NAME, Record
from fslbench.reporting.audit import Verdict, audit
lazy from fslbench.experiments.run import run
lazy from fslbench.registry import installed

TOLERANCE = 2.0  # points: another CPU, thread count or precision moves a result about as much as another seed


def verify(
    path: PathLike = "results", *, rerun: bool = False, tolerance: float = TOLERANCE, **options: Any
) -> list[Verdict]:
    """A verdict on one record, or on each below a folder. It shows only that a record agrees with itself.

    With `rerun`, each is trained again, from nothing that is cached, and its ranking metric must come within
    `tolerance`. `options` are `run`'s `device` and `data_dir`.
    """
    path = Path(path).expanduser()
    if not (files := sorted(path.rglob(FILE_NAME)) if path.is_dir() else [path] * path.exists()):
        raise UserError(f"there is no {FILE_NAME} at {path}; name a record, or a folder of them")
    verdicts = []
    with tempfile.TemporaryDirectory() as scratch, caching_in(Path(scratch, "cache")):
        for file in files:
            try:
                record = Record.read(file)
            except UserError as error:
                verdicts.append(Verdict(file, [str(error).removeprefix(f"the record {file} ")]))
                continue
            verdicts.append(verdict := audit(file, record))
            if rerun and verdict.ok and record.status == "ok":
                try:
                    _compare(record, _repeated(record, Path(scratch), options), tolerance, verdict)
                except UserError as error:
                    verdict.faults.append(f"it cannot be run again: {error}")
    return verdicts


def _repeated(record: Record, scratch: Path, options: dict[str, Any]) -> Record:
    # A stranger's record must not choose a file of code to run. Its weights are never unpickled.
    method = installed().method(record.method)
    return run(
        method,
        str(record.facts.get("protocol_file") or record.protocol),
        budget=record.budget,
        seed=record.seed,
        params=record.params,
        backbone=record.backbone,
        weights=str(record.facts.get("weights_file") or "") or None,
        split=record.split,
        results_dir=scratch / "results",
        **options,
    )


def _compare(record: Record, again: Record, tolerance: float, verdict: Verdict) -> None:
    if again.error:
        verdict.faults.append(f"the rerun failed: {again.error}")
        return
    for name in ("method_version", "protocol_version", "data", "headline", "within_budget", "oracles"):
        verdict.expect(name, getattr(record, name), getattr(again, name), "the rerun has")
    verdict.unchecked = [name for name in verdict.unchecked if name not in ("within_budget", "oracles")]
    stated, found = record.metrics[record.headline], again.metrics[again.headline]
    if all(again.outcomes.get(name) == outcome for name, outcome in record.outcomes.items()) and stated == found:
        verdict.checked.append("rerun, with the same outcomes")
    elif abs(stated - found) <= tolerance:
        verdict.checked.append(f"rerun, at {found:.2f} for {stated:.2f}")
    else:
        verdict.faults.append(f"{record.headline} is {stated:.2f}, but the rerun gives {found:.2f}")
