"""The command line. Each command imports its heavy modules only when it runs."""

import logging
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from fslbench.cli.compare import compare
from fslbench.cli.jobs import jobs
from fslbench.cli.leaderboard import leaderboard
from fslbench.cli.list import list_
from fslbench.cli.plugin import plugin
from fslbench.cli.predict import predict
from fslbench.cli.prepare import prepare
from fslbench.cli.report import report
from fslbench.cli.run import run
from fslbench.cli.show import show
from fslbench.cli.sweep import sweep
from fslbench.cli.tune import tune
from fslbench.cli.verify import verify
from fslbench.errors import UserError


@click.group(
    commands=[run, tune, sweep, prepare, jobs, compare, list_, show, report, predict, leaderboard, verify, plugin],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="fslbench")
def fslbench() -> None:
    """Benchmarks for image classification from few labels or wrong labels.

    \b
    To begin, with nothing to download:
      fslbench run --method elr --protocol digits-sym50 --set epochs=20
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Exit with 0, with 1 after a failed run, with 2 after a user's mistake, or with 130 after Ctrl-C."""
    logger, handler = logging.getLogger("fslbench"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        sys.exit(fslbench.main(arguments, "fslbench", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        _leave(error.format_message(), 2)
    except (UserError, click.ClickException) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        _leave(f"error: {' '.join(line.strip() for line in message.splitlines())}", 2)
    except click.Abort:
        _leave("interrupted; repeat the same command to resume from the last checkpoint", 130)
    finally:
        logger.removeHandler(handler)


def _leave(message: str, status: int) -> NoReturn:
    click.echo(message, err=True)
    sys.exit(status)
