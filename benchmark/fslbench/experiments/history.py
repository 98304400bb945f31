"""The earlier work in a results directory, from other code, devices or precisions."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from fslbench.errors import UserError
from fslbench.files import saving
from fslbench.records import FILE_NAME, FORMAT, Record
from fslbench.revisions import select_latest, split_outdated


class History:
    """Lists each method's directory once."""

    def __init__(self) -> None:
        self._directories: dict[Path, dict[str, list[Path]]] = {}

    def find_other_executions(self, run_directory: Path) -> list[Path]:
        """Return the directories of the same identity as `run_directory`, under other execution keys."""
        if (parent := run_directory.parent) not in self._directories:
            self._directories[parent] = defaultdict(list)
            for path in parent.glob("*"):
                self._directories[parent][_split_name(path)[0]].append(path)
        return [path for path in self._directories[parent][_split_name(run_directory)[0]] if path != run_directory]

    def find_other_record(self, run_directory: Path) -> tuple[Path, Record] | None:
        """Return the last reported success among the other executions, with its directory."""
        records = read_readable(self.find_other_executions(run_directory))
        successes = [(path, record) for path, record in records.items() if record.status == "ok"]
        return max(successes, key=lambda pair: pair[1].last_reported, default=None)


def read_readable(run_directories: Iterable[Path]) -> dict[Path, Record]:
    """Return the records in `run_directories`, without those that are absent or damaged."""
    records = {}
    for directory in run_directories:
        with suppress(UserError):
            records[directory] = Record.read(directory / FILE_NAME)
    return records


def mark_reported(code_hashes: dict[Path, str]) -> None:
    """Make the tables show the runs that a command has just reported. A record is rewritten only if they would not.

    Args:
        code_hashes: for each run's directory, the hash of the code that was requested. It differs from the record's
            only if the command accepted an outdated record.
    """
    for parent in {directory.parent for directory in code_hashes}:
        directories = list(parent.glob("*"))
        if len({_split_name(directory)[1] for directory in directories}) < 2:
            continue
        rows: dict[str, dict[Path, Record]] = defaultdict(dict)
        for directory, record in read_readable(directories).items():
            rows[record.compute_row_key()][directory] = record
        for row in rows.values():
            _mark_row(row, {directory: code_hashes[directory] for directory in row if directory in code_hashes})


def _mark_row(row: dict[Path, Record], code_hashes: dict[Path, str]) -> None:
    shown, _ = split_outdated(select_latest(row.values()))
    if all(row[directory] in shown for directory in code_hashes):
        return
    for directory, code_hash in code_hashes.items():
        accepted_as = None if code_hash == row[directory].code_hash else code_hash
        update = {"format": FORMAT, "reported": datetime.now(UTC), "accepted_as": accepted_as}
        with saving(directory):
            row[directory].model_copy(update=update).write(directory / FILE_NAME)


def _split_name(run_directory: Path) -> tuple[str, str]:
    """Return the parts of the directory's name for the identity and for the execution key."""
    identity, _, execution = run_directory.name.rpartition("-")
    return identity, execution
