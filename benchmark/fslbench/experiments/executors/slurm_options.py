"""What a Slurm job asks for."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from fslbench.errors import UserError

DEFAULT_MINUTES, DEFAULT_THREADS = 120, 4
OURS = {"array", "dependency", "error", "job-name", "nodes", "ntasks", "ntasks-per-node", "output", "signal", "wrap"}
# sbatch's input variables whose names are not SBATCH_ and the name of their option.
VARIABLE_OPTIONS = {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_NO_REQUEUE": "no-requeue",
    "SBATCH_TIMELIMIT": "time",
}


@dataclass(frozen=True)
class SlurmOptions:
    minutes: int
    """0 is no limit, as for sbatch."""
    threads: int
    setup: list[str]
    """Shell lines for the start of each job."""
    others: dict[str, str | bool]
    """sbatch's long options, without their dashes."""

    @classmethod
    def checked(cls, given: Mapping[str, object], threads: int | None) -> Self:
        options = {name.lower().replace("_", "-").lstrip("-"): value for name, value in given.items()}
        setup = options.pop("setup", [])
        others: dict[str, str | bool] = {}
        for name, value in options.items():
            if not re.fullmatch("[a-z][a-z-]+", name) or not str(value).isprintable():
                raise UserError(
                    f"cannot read the Slurm option {name}={value!r}; use sbatch's long names, as in mem=16G"
                )
            if name in OURS:
                raise UserError(f"fslbench sets the Slurm option {name} itself; leave it out")
            if (text := str(value)).lower() != "false":
                others[name] = text.lower() == "true" or text
        cpus = str(others.pop("cpus-per-task", threads or DEFAULT_THREADS))
        if not cpus.isdecimal() or not int(cpus) or threads not in (None, int(cpus)):
            raise UserError(f"cannot use cpus-per-task={cpus}; leave it out, and give --threads")
        lines = list(map(str, setup)) if isinstance(setup, list | tuple) else [str(setup)]
        time = others.pop("time", os.environ.get("SBATCH_TIMELIMIT", DEFAULT_MINUTES))
        return cls(minutes(str(time)), int(cpus), lines, others)

    @property
    def inherited_variables(self) -> dict[str, str]:
        """The environment variables that sbatch should see.

        An SBATCH_ variable overrides the batch script, so those for options that the script sets are left out.
        """
        overridden = {*OURS, *self.others, "time", "wait"}
        return {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS")) and _get_option(name) not in overridden
        }

    @property
    def effective_options(self) -> dict[str, str]:
        """The options from the environment and from the user, by their long names."""
        inherited = {_get_option(name): value for name, value in self.inherited_variables.items()}
        return inherited | {name: str(value) for name, value in self.others.items()}

    @property
    def cluster(self) -> str:
        """The value of --clusters; empty for the local cluster."""
        options = self.effective_options
        return options.get("clusters") or options.get("cluster", "")

    @property
    def asks_for_gpus(self) -> bool:
        options = self.effective_options
        requests = [f"gpu:{count}" for name, count in options.items() if name.startswith("gpus")]
        requests += [item for name in ("gres", "tres-per-task") for item in options.get(name, "").split(",")]
        return any(re.match(r"(gres[/:])?gpu\b", item) and not re.search(r"[:=]0$", item) for item in requests)


def _get_option(variable: str) -> str:
    """Return the long option of sbatch that an environment `variable` sets."""
    return VARIABLE_OPTIONS.get(variable) or variable.partition("_")[2].lower().replace("_", "-")


def minutes(time: str) -> int:
    """From sbatch's forms: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. UNLIMITED and INFINITE give 0."""
    if time.strip().upper() in ("UNLIMITED", "INFINITE"):
        return 0
    match = re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,7}(?::[0-9]{1,2}){0,2})", time.strip())
    if match:
        fields = [int(field) for field in match[2].split(":")]
        units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
        if seconds := 86400 * int(match[1] or 0) + sum(n * unit for n, unit in zip(fields, units, strict=False)):
            return math.ceil(seconds / 60)
    raise UserError(f"cannot read the Slurm time {time!r}; give minutes, or a time like 4:00:00 or 2-00:00:00")
