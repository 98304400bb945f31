"""Finds the records that each side of a comparison means."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from fslbench.errors import UserError, unknown
from fslbench.files import PathLike
from fslbench.records import Record
from fslbench.reporting.commands import is_setting, read_spec, settings
from fslbench.revisions import read_records, split_outdated
from fslbench.streams import digest

log = logging.getLogger(__name__)
TUNED = "tuned"
TABLE = ("budget", "backbone", "protocol_version", "data")


def two_sides(
    a: str, b: str, wanted: Mapping[str, str | None], results_dir: PathLike
) -> tuple[list[Record], list[Record]]:
    """Each side's records, oldest first, among those whose fields are as `wanted`."""
    records, outdated = split_outdated(read_records(Path(results_dir).expanduser()))
    for field, value in wanted.items():
        present = {getattr(record, field) for record in records}
        records = [record for record in records if value is None or getattr(record, field).lower() == value.lower()]
        if not records:
            raise unknown(f"{field} among the records in {results_dir}:", str(value), present)
    table = _common_table(a, b, records)
    first, second = _side(a, table), _side(b, table)
    if _row(first[-1]) == _row(second[-1]):
        won = ", since the preset won its study" * bool(first[-1].tuning and not first[-1].overrides)
        raise UserError(f"{a!r} and {b!r} are the same runs{won}; name two methods, variants or settings")
    for side in (first, second):
        if seeds := sorted(run.seed for run in outdated if run.compute_row_key() == side[0].compute_row_key()):
            log.warning("left out the outdated seeds of %s: %s", name_of(side[-1]), ", ".join(map(str, seeds)))
    return first, second


def _row(record: Record) -> str:
    return digest(record.method, record.method_version, record.params)


def _matching(spec: str, records: list[Record]) -> list[Record]:
    """A sweep labels only the seeds that it ran, so the other seeds of the same parameters are added."""
    name, flags, given = read_spec(spec, flags=(TUNED,))
    rows = {
        _row(record)
        for record in records
        if name.lower() in (record.method.lower(), (record.variant or "").lower())
        and (record.tuning or TUNED not in flags)
        and all(is_setting(record.params.get(key), value) for key, value in given.items())
    }
    return [record for record in records if _row(record) in rows]


def _common_table(a: str, b: str, records: list[Record]) -> list[Record]:
    """The records that may be ranked together and hold both sides; where versions or data differ, the newest."""
    tables = defaultdict(list)
    for record in records:
        tables[record.protocol, *(getattr(record, field) for field in TABLE)].append(record)
    for spec in (a, b):
        if not _matching(spec, records):
            if spec.lower() == read_spec(spec, (TUNED,))[0].lower():
                raise unknown("method or variant with a record:", spec, {r.variant or r.method for r in records})
            raise UserError(f"no record fits {spec!r}; run it, or see what there is with `fslbench leaderboard`")
    common = {key: table for key, table in tables.items() if _matching(a, table) and _matching(b, table)}
    if not common:
        raise UserError(f"{a!r} and {b!r} share no protocol, budget, backbone and data; run both on the same")
    for place, option in enumerate(("protocol", "budget", "backbone")):
        if len(choices := sorted({key[place] for key in common})) > 1:
            raise UserError(f"both were run on more than one {option}; choose with --{option}: {', '.join(choices)}")
    return max(common.values(), key=lambda table: table[-1].last_reported)


def _side(spec: str, table: list[Record]) -> list[Record]:
    """One set of parameters: the only one that fits, or else the newest that sets nothing but what `spec` names."""
    records, (_, flags, given) = _matching(spec, table), read_spec(spec, (TUNED,))
    plain = [record for record in records if (record.tuning if flags else record.overrides.keys() <= given.keys())]
    if not plain and len(rows := {_row(record): record for record in records}) > 1:
        choices = sorted(" ".join([record.method, *settings(record.overrides)]) for record in rows.values())
        raise UserError(f"{spec!r} could mean several sets of parameters; name one: {', '.join(map(repr, choices))}")
    return [record for record in records if _row(record) == _row((plain or records)[-1])]


def name_of(record: Record) -> str:
    return " ".join([record.variant or record.method, *([TUNED] if record.tuning else settings(record.overrides))])
