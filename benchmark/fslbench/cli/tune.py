from typing import Any

import click

import fslbench
from fslbench.cli import options, output
from fslbench.reporting.commands import command, setting
lazy from fslbench.reporting.statistics import format_metric
lazy from fslbench.studies.study import Study


@click.command()
@options.training
@click.option("--trials", required=True, type=int, help="How many in all, the preset included.")
@options.search
@options.executor
def tune(as_json: bool, **arguments: Any) -> int:
    """Search a method's parameters on validation data.

    The first trial is the preset. The same command resumes a study, and more trials extend it.
    """
    with output.keep_stdout_clean():
        study = fslbench.tune(**arguments)
    if as_json:
        output.print_json({"params": study.params, "value": study.value, "trials": study.trials, "study": study.name})
    elif study.winner:
        _print_trials(study)
        same = {name: arguments[name] for name in ("backbone", "weights", "frozen", "data_dir", "results_dir")}
        design = study.design
        line = command(
            "run", arguments["method"], arguments["protocol"], budget=design.budget, **same, tuned=study.name
        )
        click.echo(
            f"\nTo score the best on test data{', add your --storage to' if arguments['storage'] else ''}:\n  {line}"
        )
    return int(study.winner is None)


def _print_trials(study: Study) -> None:
    rows = [
        (
            f"{trial.number + 1}{' (best)' if trial is study.winner else ''}",
            trial.status if trial.value is None else format_metric(study.design.metric, trial.value),
            *(f"{v:.4g}" if isinstance(v, float) else setting(v) for v in map(trial.params.get, study.searched)),
        )
        for trial in study.history
    ]
    output.print_table(rows, ["trial", f"validation {study.design.metric}", *study.searched])
