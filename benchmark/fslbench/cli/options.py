"""Options that several commands take."""

from collections.abc import Callable
from typing import Any

import click

from fslbench.reporting.commands import read_assignments, read_settings

Command = Callable[..., Any]
Option = Callable[[Command], Command]


def flag_or_name(flag: str, metavar: str, help: str) -> Option:
    """Gives False without the flag, True for it alone, and otherwise the name that follows it."""
    return click.option(
        flag,
        is_flag=False,
        flag_value="",
        metavar=metavar,
        callback=lambda _, __, name: name or name is not None,
        help=help,
    )


def repeatable(flag: str, name: str, metavar: str, read: Callable[[Any], object], help: str) -> Option:
    """`read` gets all its values at once."""
    return click.option(
        flag,
        name,
        multiple=True,
        metavar=metavar,
        callback=lambda _, __, values: read(values),
        help=f"{help}; repeatable.",
    )


def together(*options: Option) -> Option:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def choice(name: str, choices: list[str], help: str) -> Option:
    return click.option(name, type=click.Choice(choices, False), default=choices[0], show_default=True, help=help)


results_dir = click.option(
    "--results-dir", default="results", show_default=True, metavar="DIR", help="Records' folder."
)
data_dir = click.option(
    "--data-dir", metavar="DIR", help="Datasets' folder.  [default: FSLBENCH_DATA, or the user's cache]"
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line, and nothing else.")
split = choice("--split", ["test", "validation"], "What to score on. With validation, no test data is loaded.")
budget = click.option(
    "--budget", default="quick", show_default=True, type=str.lower, metavar="NAME", help="quick, standard or paper."
)
backbone = together(
    click.option(
        "--backbone", metavar="NAME", help="One of `fslbench list backbones`, or timm:NAME; add @SIDE to resize."
    ),
    click.option("--weights", metavar="FILE", help="Start the backbone from this checkpoint."),
    click.option("--frozen", is_flag=True, help="Train only on the backbone's features, which are cached."),
)
device = click.option("--device", default="auto", show_default=True, metavar="NAME", help="cpu, cuda or cuda:N.")
params = repeatable("--set", "params", "KEY=VALUE", read_settings, "Fix a parameter")
protocols = repeatable("--protocol", "protocols", "P,Q", list, "Such as cifar10-sym50, or FILE.toml")
storage = click.option(
    "--storage",
    metavar="URL",
    help="A database for studies.  [default: FSLBENCH_STORAGE, or files in the results folder]",
)
machine = together(
    device,
    choice("--precision", ["auto", "bfloat16", "float32"], "auto: bfloat16 where the hardware has it."),
    choice(
        "--compile",
        ["auto", "graphs", "on", "off"],
        "auto: only long runs of large networks on a GPU. graphs: also replay steps as CUDA graphs (untested).",
    ),
    repeatable("--observe", "observers", "NAME", tuple, "Pass the curves to an observer, such as tensorboard"),
    data_dir,
    results_dir,
    as_json,
)
training = together(
    click.option("--method", required=True, metavar="NAME", help="One of `fslbench list methods`, or FILE.py:Class."),
    click.option("--protocol", required=True, metavar="NAME", help="Such as cifar10-sym50, or FILE.toml."),
    budget,
    click.option("--seed", default=0, show_default=True, help="Draws the noise, shots, episodes, weights and batches."),
    params,
    backbone,
    machine,
)
force = click.option("--force", is_flag=True, help="Train again, after a change that the code hash cannot see.")
search = together(
    repeatable("--space", "space", "KEY=RANGE", read_assignments, "Search LOW:HIGH, LOW:HIGH:log, or choices A,B"),
    click.option("--prune", is_flag=True, help="Stop a trial that falls behind the median of the earlier ones."),
    storage,
)
executor = together(
    choice("--executor", ["local", "slurm"], "Processes on this machine, or job arrays."),
    click.option("--workers", type=int, metavar="N", help="How many train at once."),
    click.option("--threads", type=int, metavar="N", help="Cores for each.  [default: an equal share, or 4 on Slurm]"),
    repeatable(
        "--slurm",
        "slurm",
        "KEY=VALUE",
        lambda values: read_assignments(values, "partition=gpu"),
        "An option of sbatch, such as gpus=1",
    ),
)
