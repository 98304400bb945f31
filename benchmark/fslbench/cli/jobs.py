from typing import Any

import click

import fslbench
from fslbench.cli import options, output


@click.command()
@click.argument("submission", required=False)
@click.option("--cancel", is_flag=True, help="End them. Their checkpoints stay, for the same sweep to resume.")
@options.results_dir
@options.as_json
def jobs(as_json: bool, **arguments: Any) -> None:
    """List the results folder's queued and running Slurm jobs, or one SUBMISSION's."""
    rows = [
        {
            "id": job.id,
            "submission": job.task.submission,
            "state": "cancelled" if arguments["cancel"] else job.state,
            "job": job.label,
            **({"log": str(job.log)} if as_json else {}),
        }
        for job in fslbench.jobs(**arguments)
    ]
    output.print_rows(rows, as_json)
    if not rows:
        click.echo("no job is queued or running", err=True)
