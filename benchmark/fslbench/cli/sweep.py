from collections import Counter, defaultdict
from typing import Any

import click

import fslbench
from fslbench.cli import options, output
from fslbench.errors import UserError
from fslbench.reporting.commands import read_assignments, read_spec, read_value
lazy from fslbench.experiments.sweep import SweepRun
lazy from fslbench.reporting.statistics import summarise

JSON_KEYS = ("method", "variant", "protocol", "budget", "backbone", "split", "seed", "status", "reason", "params")


def _grid(assignments: tuple[str, ...]) -> dict[str, object]:
    return {
        name: read_value(f"[{text}]") if text.startswith("[") else [read_value(v.strip()) for v in text.split(",") if v]
        for name, text in read_assignments(assignments, "lr=0.01,0.1").items()
    }


def _variants(definitions: tuple[str, ...]) -> dict[str, object]:
    variants: dict[str, object] = {}
    for name, equals, spec in (map(str.strip, definition.partition("=")) for definition in definitions):
        if not (name and equals and spec) or name in variants:
            raise UserError(f"cannot read the variant {name!r}; give each its own name, as in 'slow=ce lr=0.01'")
        method, _, params = read_spec(spec)
        variants[name] = {"method": method, "params": params}
    return variants


@click.command()
@click.argument("file", required=False)
@options.repeatable("--method", "methods", "A,B", list, "Methods, FILE.py:Class, or all")
@options.protocols
@click.option("--seeds", metavar="N", help="How many, from seed 0; or which, as in 0,2 or 3-5.  [default: 1]")
@click.option("--budget", metavar="NAME", help="quick, standard or paper.  [default: quick]")
@options.backbone
@click.option("--split", metavar="NAME", help="test or validation.  [default: test]")
@options.params
@options.repeatable("--grid", "grid", "KEY=A,B", _grid, "Run each of a parameter's values")
@options.repeatable("--variant", "variants", "'NAME=METHOD KEY=VALUE...'", _variants, "Add a method under another name")
@click.option("--tuned", is_flag=True, help="Start each method from the winner of its study.")
@click.option("--trials", type=int, help="First tune each method in so many trials.")
@options.search
@options.executor
@click.option("--dry-run", is_flag=True, help="Say which runs are finished, queued or due, and why.")
@options.force
@click.option("--accept-outdated", is_flag=True, help="Count records from other code or hardware as finished.")
@click.option("--wait/--no-wait", default=True, help="Whether to wait for Slurm jobs, which go on either way.")
@options.machine
def sweep(as_json: bool, **arguments: Any) -> int:
    """Run methods x protocols x seeds, from options or from a TOML FILE that they override.

    A run that fails does not stop the rest, and the same command repeats only what is missing.
    """
    optional = ("methods", "protocols", "variants", "tuned", "prune", "frozen")
    arguments |= {name: arguments[name] or None for name in optional}
    with output.keep_stdout_clean():
        done = fslbench.sweep(**arguments)
    if as_json:
        for run in done.runs:
            results: dict[str, Any] = {
                "seconds": None,
                "metrics": {},
                "error": run.reason if run.status == "failed" else None,
            }
            results |= run.record.model_dump(include=set(results)) if run.record else {}
            output.print_json({key: getattr(run, key) for key in JSON_KEYS} | results | output.own_facts(run.record))
    elif arguments["dry_run"]:
        rows = [(run.protocol, run.label, run.seed, _state(run), run.reason or "") for run in done.runs]
        output.print_table(rows, ["protocol", "method", "seed", "state", "why"])
    else:
        _print_means(done.runs)
    counts = Counter(map(_state, done.runs))
    click.echo(f"\n{len(done.runs)} runs: {', '.join(f'{n} {state}' for state, n in counts.items())}", err=as_json)
    for run in done.failed:
        cause = f": {run.reason}" if run.reason else ""
        click.echo(f"{run.status}: {run.label} on {run.protocol}, seed {run.seed}{cause}", err=as_json)
    if done.failed:
        click.echo("Repeat the command to try those again.", err=as_json)
    return int(bool(done.failed))


def _state(run: SweepRun) -> str:
    return run.status if run.status != "ok" else "already finished" if run.reused else "finished"


def _print_means(runs: list[SweepRun]) -> None:
    groups = defaultdict(list)
    for run in runs:
        groups[run.protocol, run.budget, run.backbone, run.split, run.label].append(run)
    rows = []
    for key, group in groups.items():
        records = [run.record for run in group if run.record and run.status == "ok"]
        metric = records[0].headline if records else ""
        mean = summarise(metric, [record.metrics[metric] for record in records])
        rows.append((*key, metric, mean, f"{len(records)} of {len(group)}"))
    output.print_table(rows, ["protocol", "budget", "backbone", "split", "method", "metric", "mean ± 95%", "seeds"])
