from dataclasses import asdict
from typing import Any

import click

import fslbench
from fslbench.cli import options, output
lazy from fslbench.reporting.statistics import format_metric


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--protocol", metavar="NAME", help="Needed if both were run on several.")
@click.option("--budget", metavar="NAME", help="Likewise.")
@click.option("--backbone", metavar="NAME", help="Likewise.")
@click.option("--metric", metavar="NAME", help="Instead of the one that ranks.")
@options.split
@options.results_dir
@options.as_json
def compare(as_json: bool, **arguments: Any) -> None:
    """Give the paired difference A - B between recorded runs, with its 95% interval.

    Each is a method or a sweep's variant, perhaps with more words: 'ce tuned', or 'dunt critic=false'.
    """
    found = fslbench.compare(**arguments)
    if as_json:
        return output.print_json(asdict(found))

    def shown(value: float) -> str:
        return f"{'+' if value > 0 else ''}{format_metric(found.metric, value)}"

    click.echo(f"{found.split} {found.metric} on {found.protocol}, budget {found.budget}, seeds {found.seeds}\n")
    means = [(name, format_metric(found.metric, v)) for name, v in ((found.a, found.mean_a), (found.b, found.mean_b))]
    output.print_table([*means, ("difference", shown(found.difference))])
    for interval in found.intervals:
        verdict = "includes" if interval.low <= 0 <= interval.high else "excludes"
        click.echo(
            f"\nOver {interval.count:,} paired {interval.over}, the 95% interval is {shown(interval.low)} to "
            f"{shown(interval.high)}, which {verdict} zero.\n  It covers {interval.covers}.\n"
            f"  It does not cover {interval.leaves_out}."
        )
    more = ["one seed cannot show that a method is better; run more with `fslbench sweep --seeds`"]
    for note in found.notes + more * (len(found.seeds) == 1):
        click.echo(f"\nNote: {note}.")
