"""Records as a data frame."""

from pathlib import Path

import pandas

from fslbench.files import PathLike
from fslbench.revisions import read_records, split_outdated

COLUMNS = ["method", "variant", "protocol", "budget", "backbone", "split", "seed", "status", "error", "seconds"]
COLUMNS += ["within_budget", "method_version", "protocol_version", "data", "params", "overrides", "revision"]


def load_results(results_dir: PathLike = "results") -> pandas.DataFrame:
    """Return a row for each run, with a column for each metric.

    Tuning trials are on the validation `split`. `outdated` marks a seed whose code is not its row's current revision.
    """
    records = read_records(Path(results_dir).expanduser())
    outdated = set(map(id, split_outdated(records)[1]))
    rows = [
        record.metrics
        | {column: getattr(record, column) for column in COLUMNS}
        | {"tuning_trials": record.tuning.trials if record.tuning else 0, "outdated": id(record) in outdated}
        for record in records
    ]
    metrics = (name for record in records for name in record.metrics)
    return pandas.DataFrame(rows, columns=list(dict.fromkeys([*COLUMNS, "tuning_trials", "outdated", *metrics])))
