"""Which records count, where a results directory holds several revisions of a method."""

from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path

from fslbench.files import PathLike
from fslbench.records import Record, read_runs


def read_records(folder: PathLike) -> list[Record]:
    """Return one record for each identity under `folder`, as `select_latest` chooses it."""
    return select_latest(read_runs(Path(folder).expanduser()).values())


def select_latest(records: Iterable[Record]) -> list[Record]:
    """Return one record per identity: the last reported of its row's current revision, or else the last reported."""
    ordered = sorted(records, key=attrgetter("last_reported"))
    current, outdated = split_outdated(ordered)
    selected = {record.key(): record for record in (*outdated, *current)}
    return sorted(selected.values(), key=attrgetter("last_reported"))


def split_outdated(records: Iterable[Record]) -> tuple[list[Record], list[Record]]:
    """Return the records of each row's current revision, which is the last one reported, and then the others."""
    keyed = [(record.compute_row_key(), record) for record in records]
    revisions = {key: record.revision for key, record in sorted(keyed, key=lambda pair: pair[1].last_reported)}
    current = [record for key, record in keyed if record.revision == revisions[key]]
    return current, [record for key, record in keyed if record.revision != revisions[key]]
