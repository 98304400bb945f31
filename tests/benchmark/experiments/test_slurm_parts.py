"""What needs no cluster. The rest is in tests/slurm."""

import os
import sys
from importlib import import_module
from pathlib import Path

import pytest

import fslbench
from fslbench import UserError
from fslbench.code import local_sources
from fslbench.experiments.executors.slurm_options import SlurmOptions, minutes
from fslbench.experiments.executors.slurm_queue import write_list
from fslbench.experiments.executors.snapshot import copy_code
from fslbench.experiments.provenance import code_hash
from helpers import execute
from sweeping import DIGITS, Pupil


@pytest.mark.parametrize(
    ("time", "expected"),
    [("90", 90), ("1:30", 2), ("4:00:00", 240), ("1-2", 1560), ("1-0:30", 1470), ("2-00:00:01", 2881)],
)
def test_times_are_read_as_sbatch_reads_them(time, expected):
    assert minutes(time) == expected


def test_options_as_people_write_them():
    given = {
        "--Partition": "gpu",
        "cpus_per_task": 8,
        "gres": "gpu:1",
        "exclusive": "true",
        "hold": False,
        "setup": "ml x",
    }
    options = SlurmOptions.checked(given, None)
    assert options == SlurmOptions(120, 8, ["ml x"], {"partition": "gpu", "gres": "gpu:1", "exclusive": True})
    assert options.asks_for_gpus and not SlurmOptions.checked({"gpus": 0}, None).asks_for_gpus


@pytest.mark.parametrize("given", [{"time": "soon"}, {"time": 0}, {"p": "gpu"}, {"mem": "1\nls"}, {"array": "0-9"}])
def test_a_bad_option_is_refused(given):
    with pytest.raises(UserError, match="Slurm"):
        SlurmOptions.checked(given, None)


def test_without_a_cluster_a_dry_run_works_and_a_sweep_says_so(monkeypatch):
    monkeypatch.setenv("PATH", "")
    fslbench.run("ce", DIGITS, params={"epochs": 1}, device="cpu")
    options = {"seeds": 2, "params": {"epochs": 1}, "executor": "slurm"}
    assert [run.status for run in fslbench.sweep("ce", DIGITS, dry_run=True, **options).runs] == ["ok", "due"]
    on_gpus = fslbench.sweep("ce", DIGITS, dry_run=True, slurm={"gpus": 1}, **options)
    assert on_gpus.runs[0].reason.endswith("on cpu")
    with pytest.raises(UserError, match="there is no sbatch here"):
        fslbench.sweep("ce", DIGITS, **options)


@pytest.mark.skipif(os.name != "posix", reason="needs shell scripts")
def test_only_the_folders_own_jobs_are_listed_and_cancelled(monkeypatch, cli):
    queue = "7|N/A|RUNNING|None|fslbench-s-1\n8_1|1|PENDING|Dependency|fslbench-s-2\n9|N/A|RUNNING|None|fslbench-t-1"
    for name, line in {"squeue": f"echo '{queue}'", "scancel": 'echo "$@" > cancelled'}.items():
        Path(name).write_text(f"#!/bin/sh\n{line}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    (folder := Path("results/slurm/s")).mkdir(parents=True)
    write_list(folder / "fslbench-s-1.json", [("a", "stage")])
    write_list(folder / "fslbench-s-2.json", [("b", "ended"), ("c", "run")])
    found = [(job.id, job.state, job.label) for job in fslbench.jobs()]
    assert found == [("7", "running", "stage"), ("8_1", "pending (Dependency)", "run")]
    assert cli("jobs s --cancel")[0] == 0
    assert Path("cancelled").read_text() == "8 7\n"
    assert not fslbench.jobs()


def test_the_copy_of_the_code_is_whole_and_has_the_same_hash():
    folders = copy_code([Pupil], Path("code").absolute(), Path("results"))
    assert {"fslbench", "fslbench_plugins", "sweeping.py"} <= {path.name for path in Path("code").glob("*/*")}
    assert list(Path("code").glob("*/fslbench/datasets/cifar100_vectors.csv"))
    program = "import sweeping, fslbench.experiments.provenance as p; print(p.code_hash([sweeping.Pupil]), p.__file__)"
    shown = execute([sys.executable, "-c", program], PYTHONPATH=os.pathsep.join(map(str, folders)))
    found, file = shown.stdout.split()
    assert found == code_hash([Pupil])
    assert Path(file).is_relative_to(Path("code").absolute())


def test_the_libraries_beside_an_installed_module_are_not_its_own_code(monkeypatch):
    for folder, library, expected in [("site-packages", "large", set()), ("project", "small", {"small"})]:
        Path(folder, library).mkdir(parents=True)
        Path(folder, library, "__init__.py").touch()
        Path(folder, f"uses_{library}.py").write_text(f"import {library}")
        monkeypatch.syspath_prepend(Path(folder).absolute())
        found = local_sources([import_module(f"uses_{library}").__name__])
        assert {path.stem for path in found} == {f"uses_{library}", *expected}


@pytest.mark.parametrize("source", ["lazy import late.part", "def later():\n    from late import part"])
def test_a_package_that_is_not_imported_yet_is_copied_too(source, monkeypatch):
    Path("late").mkdir()
    Path("late/__init__.py").touch()
    Path("late/part.py").touch()
    Path("early.py").write_text(source)
    monkeypatch.syspath_prepend(Path.cwd())
    sys.modules.pop("early", None)
    assert local_sources([import_module("early").__name__]) == {Path.cwd() / "early.py", Path.cwd() / "late"}
