"""Pools records into rows, and ranks like with like."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from fslbench.errors import some
from fslbench.records import GIVEN_LABELS, Record
from fslbench.reporting.commands import repeating, settings
from fslbench.reporting.compare import are_paired, paired_intervals
from fslbench.reporting.published import Published, published
from fslbench.reporting.statistics import format_estimate, mean_and_interval
from fslbench.revisions import split_outdated
from fslbench.streams import digest

TIE = "≈"
LEGEND = (
    "Means over the seeds that finished, with 95% intervals. A row with a failed seed, or over its budget, has no "
    f"rank. {TIE} marks a row that a paired test cannot tell from the leader. Where the two share only one seed, that "
    "test is over images, trials or episodes, and leaves out the luck of training."
)
NOTES = {
    "accuracy_best_on_test": "chooses its epoch on test data, and is only a diagnostic.",
    "top1_base": "is what a method pays for its novel accuracy: read the two together.",
    "ci95": "is the interval of the ranking metric over one seed's trials or episodes.",
}
LEADING = ("accuracy_early_stopped", "top1_base", "top1_novel", "top1_novel_only", "ci95")  # next to the headline


@dataclass
class Row:
    """One method with one set of parameters."""

    runs: list[Record]
    outdated: list[Record]
    """The seeds whose only record is of another revision. They count in no figure."""
    rank: int | None = None
    tied: bool = False
    hardware: str = ""
    """The one of its `machines` that most rows of its table have, so that their times compare."""
    timed_elsewhere: bool = False
    """None of its seeds ran on its table's usual hardware."""

    @cached_property
    def finished(self) -> list[Record]:
        return [run for run in self.runs if run.status == "ok"]

    @cached_property
    def estimates(self) -> dict[str, tuple[float, float | None]]:
        """Each metric's mean, and the half-width of its interval."""
        names = {name for run in self.finished for name in run.metrics}
        return {n: mean_and_interval([run.metrics[n] for run in self.finished if n in run.metrics]) for n in names}

    @property
    def newest(self) -> Record:
        return max(self.runs, key=lambda run: run.last_reported)

    @property
    def failures(self) -> int:
        return len(self.runs) - len(self.finished)

    @property
    def seconds(self) -> float | None:
        """Of the seeds that ran on `hardware`: a mean over a CPU and a GPU would be true of neither."""
        alike = [run.seconds for run in self.finished if _hardware(run) == self.hardware]
        return fmean(alike) if alike else None

    @property
    def trials(self) -> int:
        return max((run.tuning.trials for run in self.runs if run.tuning), default=0)

    @property
    def oracles(self) -> list[str]:
        return sorted({name for run in self.runs for name in run.oracles})

    @property
    def within_budget(self) -> bool:
        return all(run.within_budget for run in self.runs)

    @property
    def machines(self) -> list[str]:
        """The kinds of hardware that its seeds ran on."""
        return list(dict.fromkeys(map(_hardware, self.finished or self.runs)))

    @property
    def place(self) -> str:
        return f"{self.rank or '-'}{f' {TIE}' * self.tied}"

    @cached_property
    def label(self) -> str:
        record = self.newest
        notes = [record.variant] if record.variant else []
        notes += [f"tuned in {self.trials} trials"] if self.trials else []
        notes += [*settings(record.overrides), *(f"oracle: {name}" for name in self.oracles)]
        notes += [f"version {record.method_version}"] if record.method_version != 1 else []
        notes += [] if self.within_budget else ["over budget"]
        notes += [f"outdated seeds: {' '.join(str(run.seed) for run in self.outdated)}"] if self.outdated else []
        notes += [
            f"never predicts {some(run.unpredicted_classes)} at seed {run.seed}"
            for run in self.finished
            if run.unpredicted_classes
        ]
        return record.method + (f" ({', '.join(notes)})" if notes else "")

    @property
    def command(self) -> str:
        return repeating(self.newest, sorted(run.seed for run in (*self.runs, *self.outdated)))

    def cells(self, metrics: Sequence[str]) -> list[str]:
        """As `header` names them."""
        figures = [format_estimate(name, *self.estimates[name]) if name in self.estimates else "" for name in metrics]
        seconds = "" if self.seconds is None else f"{self.seconds:.0f}{' †' * self.timed_elsewhere}"
        return [self.place, self.label, *figures, str(len(self.finished)), str(self.failures), seconds]


def _hardware(run: Record) -> str:
    """What must match for two runs' times to compare."""
    used = run.environment
    return f"{used.hardware}, {used.threads} threads, {used.precision}, torch {used.versions.get('torch', 'unknown')}"


def header(metrics: Sequence[str]) -> list[str]:
    return ["rank", "method", *metrics, "seeds", "failed", "seconds"]


@dataclass(frozen=True)
class Table:
    like: Record
    """Any of its records, for what they share."""
    rows: list[Row]
    metrics: list[str]
    """The one that ranks comes first."""
    given_labels: bool
    trials: int = 0
    """If set, it ranks again those rows that were tuned in so many."""

    @property
    def title(self) -> str:
        tuned = f", each tuned in {self.trials} trials" if self.trials else ""
        return f"Budget {self.like.budget}, backbone {self.like.backbone}{tuned}"

    @property
    def basis(self) -> str:
        doubt = f" {GIVEN_LABELS}" * self.given_labels
        dagger = " Seconds with a † are from other hardware." * any(row.timed_elsewhere for row in self.rows)
        return f"Protocol version {self.like.protocol_version}, data {self.like.data}.{doubt}{dagger}"

    @property
    def main_metrics(self) -> list[str]:
        return [name for name in self.metrics if name in (self.like.headline, *LEADING)]


@dataclass(frozen=True)
class Board:
    protocol: str
    tables: list[Table]
    notes: dict[str, str]
    """On some of the metrics."""
    caveats: list[str]
    published: list[Published]


def boards(records: Iterable[Record]) -> list[Board]:
    """One for each protocol. Neither the records' order nor their folders matter."""
    ordered = sorted(records, key=lambda record: record.seed)
    return [_board(name, group) for name, group in sorted(_grouped(ordered, lambda r: r.protocol).items())]


def _board(protocol: str, records: list[Record]) -> Board:
    tables = []
    alike = _grouped(records, lambda r: (r.budget, r.backbone, r.protocol_version, r.data, r.headline))
    for _, group in sorted(alike.items()):
        pools = _grouped(group, lambda r: digest(r.method, r.method_version, r.params))
        tables.append(whole := _table([runs for _, runs in sorted(pools.items())]))
        for trials, rows in sorted(_grouped(whole.rows, lambda row: row.trials).items()):
            if trials and 1 < len(rows) < len(whole.rows):
                tables.append(_table([row.runs + row.outdated for row in rows], trials))
    return Board(
        protocol,
        tables,
        {name: note for name, note in NOTES.items() if any(name in table.metrics for table in tables)},
        sorted({f"On {record.method}: {record.facts['caveat']}" for record in records if "caveat" in record.facts}),
        [] if all("protocol_file" in record.facts for record in records) else published(protocol),
    )


def _table(pools: list[list[Record]], trials: int = 0) -> Table:
    like = pools[0][0]

    def order(row: Row) -> tuple[bool, float, str]:
        return bool(row.failures) or not row.within_budget, -row.estimates.get(like.headline, [-math.inf])[0], row.label

    rows = sorted((Row(*split_outdated(runs)) for runs in pools), key=order)
    for rank, row in enumerate((row for row in rows if not order(row)[0]), start=1):
        row.rank, row.tied = rank, rank > 1 and not _differ(rows[0], row, like.headline)
    usage = Counter(machine for row in rows for machine in row.machines)
    usual = max(usage, key=usage.__getitem__)
    for row in rows:
        row.hardware = max(row.machines, key=lambda machine: (machine == usual, usage[machine]))
        row.timed_elsewhere = row.hardware != usual
    present = sorted({name for row in rows for name in row.estimates})
    metrics = list(dict.fromkeys([like.headline, *(name for name in LEADING if name in present), *present]))
    given = any(run.facts.get("scored_labels") == "given" for runs in pools for run in runs)
    return Table(like, rows, metrics, given, trials)


def _differ(leader: Row, row: Row, metric: str) -> bool:
    """Whether the leader is ahead by the broadest interval that their shared seeds allow."""
    theirs = {run.seed: run for run in leader.finished}
    pairs = [
        (theirs[run.seed], run) for run in row.finished if run.seed in theirs and are_paired(theirs[run.seed], run)
    ]
    broadest = next(paired_intervals(pairs, metric), None) if pairs else None
    return broadest is not None and broadest.low > 0


def _grouped[ItemT, KeyT: Hashable](items: Iterable[ItemT], key: Callable[[ItemT], KeyT]) -> dict[KeyT, list[ItemT]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
