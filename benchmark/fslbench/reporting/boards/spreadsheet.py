"""A leaderboard as one CSV table. Published figures stay out of it."""

from collections.abc import Sequence

from fslbench.reporting.boards.ranking import Board, Row
from fslbench.text import csv_text, printable

SHARED = ("protocol", "protocol_version", "budget", "backbone", "data")
COLUMNS = (*SHARED, "rank", "tied_with_leader", "method", "label", "seeds", "failed", "seconds", "tuning_trials")
COLUMNS_AFTER = ("oracles", "hardware", "command")
START = ",".join(COLUMNS)


def sheet(boards: Sequence[Board]) -> str:
    tables = [table for board in boards for table in board.tables if not table.trials]
    metrics = list(dict.fromkeys(name for table in tables for name in table.metrics))
    names = [*COLUMNS, *(f"{name}{part}" for name in metrics for part in ("", "_interval")), *COLUMNS_AFTER]
    lines: list[Sequence[object]] = [names, *(_cells(row, metrics) for table in tables for row in table.rows)]
    return csv_text([printable(cell) if isinstance(cell, str) else cell for cell in line] for line in lines)


def _cells(row: Row, metrics: Sequence[str]) -> list[object]:
    record = row.newest
    numbers = [row.seconds, row.trials, *(part for name in metrics for part in row.estimates.get(name, (None, None)))]
    return [
        *(getattr(record, name) for name in SHARED),
        *(row.rank, row.tied, record.method, row.label, len(row.finished), row.failures),
        *(number and round(number, 6) for number in numbers),
        *(" ".join(row.oracles), row.hardware, row.command),
    ]
