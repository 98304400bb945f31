import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import fslbench
from fslbench import UserError
from fslbench.datasets.digits import Digits
from fslbench.experiments import provenance
from fslbench.experiments.dispatch import Dispatcher, jobs_for
from fslbench.experiments.executors import choice
from fslbench.experiments.executors.local import ThisProcess, divide
from fslbench.experiments.request import Request
from fslbench.experiments.runner import Runner
from fslbench.training.runtime import Runtime
from helpers import results_of
from sweeping import DIGITS, Diarist, Fails, Pupil, Teacher, diary, every_record

pytestmark = pytest.mark.usefixtures("narrow", "no_workers")


def test_it_gives_what_single_runs_give_and_loads_the_data_once(monkeypatch):
    loaded, load = [], Digits.load
    monkeypatch.setattr(Digits, "load", lambda self, part, folder: loaded.append(part) or load(self, part, folder))
    done = fslbench.sweep("ce, gce", [DIGITS, "digits-pair20"], seeds=2, params={"epochs": 1})
    assert loaded == ["train", "test"]
    assert len({record.key() for record in done.records}) == 8
    single = fslbench.run("gce", "digits-pair20", seed=1, params={"epochs": 1}, results_dir="single")
    assert results_of(done.records[-1]) == results_of(single)
    table = fslbench.load_results()
    assert sorted(table.accuracy) == sorted(record.metrics["accuracy"] for record in done.records)
    assert table.groupby(["protocol", "method"]).seed.sum().tolist() == [1] * 4


def test_only_what_is_missing_is_tried_again():
    first = fslbench.sweep([Fails, Diarist], DIGITS)
    assert [(run.status, run.reason) for run in first.runs] == [("failed", "MemoryError: out of memory"), ("ok", None)]
    Path("mended").touch()
    second = fslbench.sweep([Fails, Diarist], DIGITS)
    assert [(run.status, run.reused) for run in second.runs] == [("ok", False), ("ok", True)]
    assert [line[0] for line in diary()] == ["diarist", "diarist", "fails", "fails"]
    assert len(every_record()) == 2


def test_a_dry_run_says_why_each_run_is_due_and_changes_nothing(monkeypatch):
    def reasons(**options):
        before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
        runs = fslbench.sweep([Diarist, Fails], DIGITS, seeds=4, dry_run=True, **options).runs
        assert before == {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
        return [run.reason for run in runs]

    assert set(reasons()) == {"it has no record"}
    fslbench.sweep([Diarist, Fails], DIGITS, seeds=3, precision="float32")
    _, damaged, stopped = sorted(Path("results").glob("*/*/diarist/*/record.json"))
    damaged.write_text("{")
    stopped.rename(stopped.with_name("checkpoint.pt"))
    assert reasons(precision="float32")[:5] == [
        None,
        "its record is damaged",
        "it was stopped, and resumes from its checkpoint",
        "it has no record",
        "it failed: MemoryError: out of memory",
    ]
    assert reasons(precision="bfloat16")[0].startswith("its record is from float32 on ")
    monkeypatch.setattr(provenance, "NUMERICS_VERSION", 0)
    assert reasons(precision="float32")[0] == "the code has changed since its record"


def test_missing_data_stops_a_sweep_before_anything_trains_and_a_dry_run_fetches_nothing():
    arguments = Diarist, [DIGITS, "cifar10-sym20"]
    assert "lacks cifar-10-python.tar.gz" in fslbench.sweep(*arguments, dry_run=True).runs[1].reason
    for call in (lambda: fslbench.sweep(*arguments), lambda: fslbench.prepare("cifar10-sym20")):
        with pytest.raises(UserError, match=r"could not download http://127\.0\.0\.1"):
            call()
    assert not diary()


def test_prepare_checks_the_weights_too(cli):
    status, out, _ = cli("prepare --protocol digits-sym50,DIGITS-clean --json")
    data = fslbench.run("ce", "digits-sym50", params={"epochs": 1}).data
    assert status == 0
    assert list(map(json.loads, out.splitlines())) == [
        {"protocol": name, "data": data} for name in ("digits-sym50", "digits-clean")
    ]
    with pytest.raises(UserError, match="could not load timm/resnet50"):
        fslbench.prepare(DIGITS, backbone="resnet50-imagenet")


def jobs(*requests):
    dispatcher = Dispatcher(ThisProcess(Runtime.choose("cpu"), progress=False))
    found = jobs_for([dispatcher.place(request) for request in requests])
    place = {job.key: position for position, job in enumerate(found)}
    return [(job.stages, sorted(place[key] for key in job.after)) for job in found]


def test_a_shared_stage_comes_first_and_others_do_not_wait_for_it():
    slow, fast = (Request.make(Pupil, DIGITS, params={"lr": lr}) for lr in (0.01, 0.1))
    found = jobs(
        slow,
        fast,
        replace(fast, seed=1),
        Request.make(Pupil, "digits-sym50", params={"lr": 0.1}),
        Request.make(Teacher, DIGITS),
    )
    assert found == [((1,), []), (None, [0]), (None, [0]), (None, []), (None, []), (None, [])]
    fslbench.sweep(Pupil, DIGITS, grid={"lr": [0.01, 0.1]})
    assert [line[0] for line in diary()] == ["teacher"] * 2 + ["pupil"] * 4


def test_few_shot_runs_share_their_network_their_extractor_and_their_hallucinator():
    noisy = "glyphs-5way5shot-support-sym40"
    episodic = [Request.make("protonet", "glyphs-5way5shot"), Request.make("rnnp", noisy)]
    assert jobs(*episodic) == [((0,), []), (None, [0]), (None, [0])]
    one, five = (Request.make("cgan", f"glyphs-multiclass-{shots}shot") for shots in (1, 5))
    found = jobs(one, five, Request.make("baseline", one.protocol))
    assert found == [((), []), ((0,), [0]), (None, [0, 1]), (None, [0, 1]), (None, [0])]


@pytest.mark.usefixtures("small")
def test_the_stages_that_run_ahead_are_those_that_the_runs_use(monkeypatch):
    def run(self, *arguments):
        with monkeypatch.context() as during:
            during.setattr(Runner, "_train_epoch", None)
            return whole(self, *arguments)

    whole, params = Runner.run, {"epochs": 1, "episodes": 3, "ways": 5}
    monkeypatch.setattr(Runner, "run", run)
    done = fslbench.sweep("cgan", "glyphs-multiclass-1shot,glyphs-multiclass-2shot", params=params)
    assert [run.status for run in done.runs] == ["ok", "ok"]


def test_cores_and_gpus_are_divided_among_the_workers():
    def shares(*arguments):
        return [(int(each["OMP_NUM_THREADS"]), each.get("CUDA_VISIBLE_DEVICES")) for each in divide(*arguments)]

    assert shares(2, [], None, None) == [(2, None)]
    assert shares(16, [], None, None) == [(4, None)] * 4
    assert shares(6, [], None, 2) == shares(7, [], 3, None) == [(2, None)] * 3
    assert shares(2, [], 3, None) == [(1, None)] * 3
    assert shares(16, ["2", "5"], None, None) == [(8, "2"), (8, "5")]
    assert shares(16, ["2", "5"], 3, None) == [(5, "2"), (5, "5"), (5, "2")]
    assert shares(16, ["2", "5"], None, None, 4) == [(2, "2"), (2, "5")] * 4
    assert shares(2, ["0"], None, None, 4) == [(1, "0")] * 2


@pytest.mark.parametrize(
    ("options", "expected"), [({}, True), ({"budget": "standard"}, False), ({"backbone": "preact18"}, False)]
)
def test_only_small_runs_share_a_gpu(monkeypatch, options, expected):
    requested = []

    def create_executor(runtime, device, workers, threads, progress, small_runs):
        requested.append(small_runs)
        return choice.ThisProcess(runtime, progress=False)

    monkeypatch.setattr(choice, "Processes", create_executor)
    fslbench.sweep("ce,gce", DIGITS, dry_run=True, **options)
    assert requested == [expected]


def test_a_sweep_tunes_every_method_alike_and_then_runs_the_winners():
    arguments, options = ([Diarist, Teacher], DIGITS), {"seeds": 2, "trials": 2}
    assert {run.reason for run in fslbench.sweep(*arguments, **options, dry_run=True).runs} == {
        "its study has 0 of 2 trials"
    }
    with pytest.raises(UserError, match="no study has a finished trial of diarist"):
        fslbench.sweep(*arguments, tuned=True)
    done = fslbench.sweep(*arguments, **options)
    trained = len(diary())
    for run in done.runs:
        study = fslbench.tune(Diarist if run.method == "diarist" else Teacher, DIGITS, trials=2)
        assert (run.params, run.record.tuning.study, run.record.tuning.trials) == (study.params, study.name, 2)
    assert fslbench.sweep(*arguments, seeds=2, tuned=True).records == done.records
    assert len(diary()) == trained == 2 * 8


def test_a_full_disk_damages_no_record_and_the_run_goes_on_later():
    resource = pytest.importorskip("resource")
    kept = fslbench.sweep(Diarist, DIGITS).records
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (600, 100_000):  # too little for a record, and then for a checkpoint
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
        try:
            done = fslbench.sweep(Diarist, DIGITS, seeds=2)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        assert [run.status for run in done.runs] == ["ok", "failed"]
        assert "cannot write" in done.failed[0].reason
        assert every_record() == kept
        assert not list(Path().rglob("*.partial"))
    assert not fslbench.sweep(Diarist, DIGITS, seeds=2).failed


def test_the_command_prints_a_line_a_run_and_names_what_failed(cli):
    line = f"sweep --method ce,protonet --protocol {DIGITS} --set epochs=1 --grid lr=0.1,1e30"
    status, out, err = cli(line, "--json", "--variant", "plain=gce lr=0.1")
    rows = list(map(json.loads, out.splitlines()))
    assert status == 1
    assert [(row["method"], row["variant"], row["status"], "accuracy" in row["metrics"]) for row in rows] == [
        ("ce", None, "ok", True),
        ("ce", None, "failed", False),
        ("gce", "plain", "ok", True),
    ]
    assert {"protocol", "budget", "seed", "params", "seconds"} < rows[0].keys()
    assert f"skipped on {DIGITS}, as of another family: protonet" in err
    assert f"failed: ce epochs=1 lr=1e30 on {DIGITS}, seed 0: Diverged" in err
    assert "2 runs: 1 already finished, 1 due" in cli(line, "--dry-run")[1]
    assert "gce (plain, " in fslbench.leaderboard()[DIGITS]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_device_that_is_not_there_is_refused_before_anything_starts():
    with pytest.raises(UserError, match="'cuda' is not available"):
        fslbench.sweep("ce", DIGITS, device="cuda")
