import click

import fslbench
from fslbench.cli import options


@click.command()
@options.results_dir
@options.choice("--format", ["markdown", "latex", "csv", "html"], "What to print.")
@click.option("--out", metavar="DIR", help="Write all four formats there, instead of printing.")
def leaderboard(results_dir: str, out: str | None, format: str) -> None:
    """Rank the recorded test runs."""
    pages = fslbench.leaderboard(results_dir, out, format)
    if out is None:
        click.echo("\n".join(pages.values()), nl=False)
    else:
        click.echo(f"wrote the tables to {out}; open index.html there in a browser", err=True)
