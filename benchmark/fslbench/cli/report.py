from typing import Any

import click

import fslbench
from fslbench.cli import options, output


@click.command()
@click.argument("run", required=False)
@click.option("--method", metavar="NAME", help="Only this method's runs.")
@click.option("--protocol", metavar="NAME", help="Only runs on this protocol.")
@click.option("--budget", metavar="NAME", help="Only runs at this budget.")
@click.option("--seed", type=int, help="Only runs with this seed.")
@options.flag_or_name("--study", "[NAME]", "Draw only a study: the newest, or that.")
@options.storage
@options.results_dir
@click.option("--out", metavar="DIR", help="Where the pictures go.  [default: the run's folder]")
@options.as_json
def report(as_json: bool, **arguments: Any) -> None:
    """Draw a run's curves and what else it gives, or a study's history and importances.

    RUN is its folder or its record.json. Without it, the newest run that fits the options is drawn.
    """
    for name, path in fslbench.report(**arguments).items():
        if as_json:
            output.print_json({"name": name, "path": str(path)})
        else:
            click.echo(path)
