"""Sweeps with real worker processes, which are killed or race each other."""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import pytest

import fslbench
from fslbench.experiments import execute
from helpers import ROOT, results_of
from sweeping import DIGITS, Diarist, Dies, Fails, diary, every_record, files_in, wait_for

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
KILLS = int(os.environ.get("FSLBENCH_KILLS", 2))
WHOLE = {"record.json", "predictions.npz", "weights.pt", "suspects.csv", "suspects.png", "classifier.safetensors"}
SCRIPT = """
import fslbench, sweeping

class Scripted(sweeping.Pupil):
    name = "scripted"

done = fslbench.sweep(Scripted, sweeping.DIGITS, grid={{"lr": [0.05, 0.1]}}, seeds={seeds}, threads=1, workers=1,
                      params={{"pause": {pause}}}, device="cpu", progress=False)
assert not done.failed
"""


def start(seeds, pause):
    """A script with its own method and no guard around its top level, as people write them."""
    if not (script := Path("script.py")).exists():
        script.write_text(SCRIPT.format(seeds=seeds, pause=pause))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), *sys.path])}
    return subprocess.Popen([sys.executable, script], env=environment, stdout=subprocess.PIPE, start_new_session=True)


def test_a_killed_run_is_recorded_as_failed_and_the_rest_go_on_in_one_worker(capfd):
    done = fslbench.sweep(
        [Dies, Diarist],
        DIGITS,
        seeds=[3],
        grid={"lr": [0.1]},
        variants={"b": {"method": Diarist, "params": {"lr": 0.2}}},
        workers=1,
        device="cpu",
    )
    assert [run.status for run in done.runs] == ["failed", "ok", "ok"]
    assert "killed" in done.runs[0].record.error
    assert len({line[-1] for line in diary()} - {str(os.getpid())}) == 1
    assert capfd.readouterr().out == ""
    assert [record.status for record in every_record()] == ["ok", "ok", "failed"]
    single = fslbench.run(Diarist, DIGITS, seed=3, params={"lr": 0.2}, results_dir="single", device="cpu")
    assert results_of(done.records[-1]) == results_of(single)


def test_two_sweeps_at_once_train_and_record_each_run_once():
    sweeps = [start(seeds=3, pause=0.2) for _ in range(2)]
    assert [(sweep.communicate(timeout=200)[0], sweep.returncode) for sweep in sweeps] == [(b"", 0)] * 2
    assert Counter(record.status for record in every_record()) == {"ok": 6}
    assert len({line[:-1] for line in diary()}) == len(diary()) == 3 * (2 + 2 * 2)
    assert files_in() == WHOLE


def test_a_sweep_that_is_killed_at_random_moments_records_each_run_once():
    moments, seeds = random.Random(0), KILLS
    for kill in range(KILLS):
        sweep, before = start(seeds, pause=0.05), len(diary())
        wait_for(lambda: len(diary()) > before)  # noqa: B023
        time.sleep(moments.uniform(0, 0.6))
        (os.killpg if kill % 2 else os.kill)(sweep.pid, signal.SIGKILL)
        sweep.communicate(timeout=30)
        assert sweep.returncode == -signal.SIGKILL
        assert all(record.status == "ok" for record in every_record())
    assert start(seeds, pause=0.05).wait(timeout=200) == 0
    records = every_record()
    assert len(records) == len({record.key() for record in records}) == 2 * seeds
    assert files_in() == WHOLE
    for record in records:
        unbroken = fslbench.run(Diarist, DIGITS, seed=record.seed, params=record.params, results_dir="u", device="cpu")
        assert results_of(record) == results_of(unbroken)


@pytest.mark.parametrize("method", [Diarist, Fails])
def test_without_locks_the_first_success_stands(method, monkeypatch):
    """Another process finishes the same run while this one trains, and this one then succeeds or fails."""
    rivals, train = [], execute._train

    def overtaken(*arguments):
        monkeypatch.setattr(execute, "_train", train)
        Path("mended").touch()
        rivals.append(fslbench.run(method, DIGITS))
        Path("mended").unlink()
        return train(*arguments)

    monkeypatch.setattr(execute, "claim", lambda *arguments: nullcontext())
    monkeypatch.setattr(execute, "_train", overtaken)
    assert [fslbench.run(method, DIGITS)] == rivals == every_record()
    assert files_in() == WHOLE
