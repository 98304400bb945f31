"""Sweeps and studies on a real Slurm. They run only inside cluster.sh."""

import importlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import fslbench
from fslbench import UserError
from helpers import results_of
from sweeping import DIGITS, Diarist, Dies, Pupil, diary, every_record, wait_for

pytestmark = pytest.mark.skipif(not os.environ.get("FSLBENCH_TEST_SLURM"), reason="needs tests/slurm/cluster.sh")
ON_SLURM = {"executor": "slurm", "threads": 1}


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture(autouse=True)
def empty_queue():
    yield
    slurm("scancel", "--user=root")
    wait_for(lambda: not slurm("squeue", "--noheader"))


def epochs_of(name):
    return [int(line[3]) for line in diary() if line[0] == name]


def test_a_sweep_with_a_shared_stage_and_requeued_jobs_equals_a_local_one(monkeypatch):
    sweep = {"protocols": DIGITS, "threads": 1, "params": {"epochs": 12, "pause": 0.5}, "grid": {"lr": [0.05, 0.1]}}
    queued = fslbench.sweep(Pupil, executor="slurm", wait=False, slurm={"time": "0:30:00"}, **sweep)
    assert [run.status for run in queued.runs] == ["queued"] * 2
    stage, first, second = fslbench.jobs()
    assert stage.label.startswith("the stage teacher")
    wait_for(lambda: fslbench.jobs()[-1].state == "pending (Dependency)")
    preview = fslbench.sweep(Pupil, executor="slurm", dry_run=True, **sweep)
    assert [run.reason.split()[2] for run in preview.runs] == [first.id, second.id]

    wait_for(lambda: epochs_of("pupil").count(3) == 2)
    slurm("scontrol", "requeue", first.id)  # as pre-emption does
    slurm("scancel", "--signal=USR2", second.id)  # as the time limit does
    done = fslbench.sweep(Pupil, executor="slurm", **sweep)
    assert len(list(Path("results/slurm").iterdir())) == 1  # nothing was submitted twice
    for job in (first, second):
        assert "resuming pupil after epoch" in job.log.read_text()
    assert epochs_of("teacher") == [0, 1]
    assert epochs_of("pupil").count(0) == 2

    monkeypatch.setenv("FSLBENCH_CACHE", "another")
    local = fslbench.sweep(Pupil, results_dir="local", **sweep)
    assert [run.status for run in done.runs] == ["ok"] * 2
    assert list(map(results_of, done.records)) == list(map(results_of, local.records))
    assert all(run.reused for run in fslbench.sweep(Pupil, executor="slurm", **sweep).runs)


def test_jobs_outlive_their_command_and_ignore_later_edits(monkeypatch):
    source = "import fslbench, helper\nclass Mine(fslbench.NoisyLabelMethod):\n    name = 'mine'\n"
    Path("mine.py").write_text(source + "    presets = {'quick': {'epochs': helper.EPOCHS}}\n")
    Path("helper.py").write_text("EPOCHS = 2")
    call = f"fslbench.sweep(mine.Mine, {DIGITS!r}, executor='slurm', threads=1, slurm={{'hold': True}})"
    command = subprocess.Popen([sys.executable, "-c", f"import fslbench, mine; {call}"], start_new_session=True)
    (job,) = wait_for(lambda: list(Path("results").glob("slurm/*/logs/*_submitted.pkl")) and fslbench.jobs())
    os.killpg(command.pid, signal.SIGKILL)  # as a logout; under nohup, SIGHUP would be ignored
    command.wait()
    monkeypatch.syspath_prepend(".")
    submitted = fslbench.run(importlib.import_module("mine").Mine, DIGITS, results_dir="local")
    for name in ("mine.py", "helper.py"):
        Path(name).write_text("raise SystemExit('edited')")
    slurm("scontrol", "release", job.id)
    (record,) = wait_for(every_record)
    assert (results_of(record), record.code_hash) == (results_of(submitted), submitted.code_hash)


def test_cancelled_jobs_leave_no_record_and_are_submitted_again(cli):
    fslbench.sweep(Diarist, DIGITS, seeds=2, wait=False, slurm={"hold": True}, **ON_SLURM)
    assert cli("jobs")[1].count("pending (JobHeld") == 2
    assert cli("jobs --cancel")[1].count("cancelled") == 2
    assert not fslbench.jobs() and not every_record()
    assert not fslbench.sweep(Diarist, DIGITS, seeds=2, **ON_SLURM).failed
    assert len(every_record()) == 2


def test_a_killed_job_is_named_and_recorded(monkeypatch):
    monkeypatch.setattr("fslbench.experiments.executors.slurm.GRACE_SECONDS", 1)
    done = fslbench.sweep([Dies, Diarist], DIGITS, **ON_SLURM)
    assert [record.status for record in done.records] == ["failed", "ok"]
    assert "ended without a result" in done.failed[0].reason


def test_a_refusal_by_sbatch_is_passed_on():
    with pytest.raises(UserError, match=r"cannot submit to Slurm .*invalid partition"):
        fslbench.sweep(Diarist, DIGITS, slurm={"partition": "none; touch here"}, **ON_SLURM)
    assert not Path("here").exists()


def test_a_study_has_the_trials_of_a_local_one():
    there = fslbench.tune(Diarist, DIGITS, trials=6, workers=2, **ON_SLURM)
    here = fslbench.tune(Diarist, DIGITS, trials=6, workers=2, threads=1, results_dir="local")
    assert list(map(results_of, there.records)) == list(map(results_of, here.records))
    assert there.params == here.params


def test_a_run_that_outlasts_its_time_limit_goes_on_in_another_turn():
    done = fslbench.sweep(Diarist, DIGITS, params={"epochs": 20, "pause": 6}, slurm={"time": 2}, **ON_SLURM)
    assert not done.failed
    assert len({line[-1] for line in diary()}) > 1
    assert sorted(set(epochs_of("diarist"))) == list(range(20))
    assert len(diary()) < 24
