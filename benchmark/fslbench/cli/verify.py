from collections import Counter
from dataclasses import asdict
from typing import Any

import click

import fslbench
from fslbench.cli import options, output
from fslbench.text import printable


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--rerun", is_flag=True, help="Train each again, which alone shows that a result is genuine.")
@click.option("--tolerance", default=2.0, show_default=True, help="How many points a rerun may differ by.")
@options.device
@options.data_dir
@options.results_dir
@options.as_json
def verify(paths: tuple[str, ...], results_dir: str, as_json: bool, **arguments: Any) -> int:
    """Work out the accuracies of records again, from their outcomes.

    PATH is a record or a folder of them; by default, the results folder.
    """
    with output.keep_stdout_clean():
        verdicts = [verdict for path in paths or [results_dir] for verdict in fslbench.verify(path, **arguments)]
    for verdict in verdicts:
        if as_json:
            output.print_json({**asdict(verdict), "path": str(verdict.path), "ok": verdict.ok})
        elif verdict.faults or arguments["rerun"]:
            remarks = verdict.faults or [name for name in verdict.checked if name.startswith("rerun")]
            click.echo(printable(f"{'ok' if verdict.ok else 'FAILED'} {verdict.path}: {'; '.join(remarks)}"))
    failed = sum(not verdict.ok for verdict in verdicts)
    if not as_json:
        unchecked = Counter(name for verdict in verdicts for name in verdict.unchecked)
        click.echo(f"{len(verdicts) - failed:,} of {len(verdicts):,} records pass")
        if unchecked:
            click.echo(printable(f"not checked: {', '.join(f'{name} (in {n:,})' for name, n in unchecked.items())}"))
        if not arguments["rerun"]:
            click.echo("outcomes can be made up too: only --rerun shows that a result is genuine")
    return int(bool(failed))
