"""Submissions under the settings of particular Slurm sites, with mocks of its commands."""

import os
from pathlib import Path

import pytest

import fslbench
from fslbench.experiments.executors.slurm_options import SlurmOptions
from sweeping import DIGITS

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs shell scripts")
MOCKS = {
    "srun": "",
    "scontrol": "echo 'MaxArraySize            = 2'",
    "sbatch": """cat "$1" >> scripts.txt; env | grep ^SBATCH_ | sort > variables.txt
        sed -n 's/.*--job-name=/7|N\\/A|RUNNING|None|/p' "$1" >> queue.txt; echo Submitted batch job $$""",
    "squeue": 'if [ "$1" = --clusters=second ] && [ -z "$SQUEUE_STATES" ]; then cat queue.txt; fi',
    "scancel": 'echo "$@" > cancelled.txt',
}


@pytest.fixture(autouse=True)
def mock_slurm(tmp_path, monkeypatch):
    (directory := tmp_path / "bin").mkdir()
    for name, script in MOCKS.items():
        (directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")


def submit_sweep(seeds=1, **slurm):
    """Return all the batch scripts that have been submitted."""
    fslbench.sweep("ce", DIGITS, seeds=seeds, executor="slurm", slurm=slurm, wait=False)
    return Path("scripts.txt").read_text()


def test_jobs_on_another_cluster_are_found_and_cancelled(monkeypatch):
    monkeypatch.setenv("SQUEUE_STATES", "PENDING")
    submit_sweep(clusters="second")
    assert submit_sweep(clusters="second").count("#!/bin/bash") == 1
    assert len(fslbench.jobs(cancel=True)) == 1
    assert Path("cancelled.txt").read_text() == "--clusters=second 7\n"


def test_arrays_respect_the_sites_limit():
    scripts = submit_sweep(seeds=5)
    assert (scripts.count("#!/bin/bash"), scripts.count("--array=0-1%")) == (3, 2)


def test_sbatch_variables_apply_unless_an_option_overrides_them(monkeypatch):
    for name, value in {"ACCOUNT": "lab", "PARTITION": "slow", "JOB_NAME": "mine", "TIMELIMIT": "UNLIMITED"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    scripts = submit_sweep(partition="fast")
    assert Path("variables.txt").read_text() == "SBATCH_ACCOUNT=lab\n"
    assert "--partition=fast\n" in scripts
    assert "--time=UNLIMITED\n" in scripts


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"gres": "gpu:0"}, False),
        ({"gres": "gpu"}, True),
        ({"gres": "tmp:10,gpu:a100:2"}, True),
        ({"gres": "gpumem:10"}, False),
        ({"gpus-per-node": "a100:0"}, False),
        ({"tres-per-task": "cpu=4,gres/gpu:1"}, True),
        ({"tres-per-task": "gres/gpu=0"}, False),
    ],
)
def test_gpu_requests_are_recognised(options, expected):
    assert SlurmOptions.checked(options, None).asks_for_gpus == expected
