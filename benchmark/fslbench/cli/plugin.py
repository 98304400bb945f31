import shlex
from dataclasses import asdict

import click

import fslbench
from fslbench.cli import options, output
lazy from fslbench.kit.contract import findings


@click.group()
def plugin() -> None:
    """Start a method of your own, or check one."""


@plugin.command()
@click.argument("name")
@click.option("--family", default="noisy-labels", show_default=True, help="noisy-labels, multiclass or episodic.")
@click.option("--out", metavar="DIR", help="The package's folder.  [default: NAME]")
def new(name: str, family: str, out: str | None) -> None:
    """Write an installable package with a working method called NAME, a test and a README."""
    with output.keep_stdout_clean():
        folder = fslbench.new_plugin(name, family, out)
    place = shlex.quote(str(folder) if folder.is_absolute() else f"./{folder}")
    click.echo(f"wrote {folder}; its README.md has the steps, which begin:")
    click.echo(f"  pip install -e {place}\n  fslbench plugin check {name}")


@plugin.command()
@click.argument("method")
@options.params
@options.as_json
def check(method: str, params: dict[str, object], as_json: bool) -> int:
    """Test a METHOD, by its name or as FILE.py:Class, against the contract. It needs no download."""
    found, failed = findings(method, params), False
    while True:
        with output.keep_stdout_clean():
            if not (finding := next(found, None)):
                return int(failed)
        failed |= finding.passed is False
        if as_json:
            output.print_json(asdict(finding))
        else:
            verdict = {True: "ok", False: "FAILED", None: "-"}[finding.passed]
            click.echo(f"{verdict:8}{finding.check:17}{finding.detail}")
