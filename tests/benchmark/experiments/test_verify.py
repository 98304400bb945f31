import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import fslbench
from fslbench.records import Hits
from helpers import ROOT

PROTOCOLS = {
    "noisy": "cifar10-sym50",
    "multi": "cifar100-multiclass-1shot",
    "episodic": "cifarfs-5way5shot-train-sym30",
}


def copied(family):
    source = min((ROOT / "leaderboards/records" / PROTOCOLS[family]).rglob("record.json")).parent
    return shutil.copytree(source, Path("results", source.name)) / "record.json"


def edit(path, change):
    change(fields := json.loads(path.read_text()))
    path.write_text(json.dumps(fields))


@pytest.mark.parametrize("family", PROTOCOLS)
def test_an_edit_to_any_accuracy_fails(family, cli):
    whole = (path := copied(family)).read_text()
    status, out, _ = cli("verify")
    assert (status, "not checked: " in out, "--rerun" in out) == (0, True, True)
    for name in json.loads(whole)["metrics"]:
        path.write_text(whole)
        edit(path, lambda fields: fields["metrics"].update({name: fields["metrics"][name] + 0.01}))  # noqa: B023
        status, out, _ = cli("verify", path)
        assert (status, f"{name} is " in out) == (1, True), name


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda fields: fields["outcomes"].clear(), "has no outcomes"),
        (lambda fields: fields.update(seed=5), "identity"),
        (lambda fields: fields["params"].update(epochs=2), "identity"),
        (lambda fields: fields["outcomes"]["accuracy"]["hits"].append(76), "is damaged"),
        (lambda fields: fields.update(format=99), "newer format 99"),
    ],
)
def test_a_bad_record_is_named_and_the_others_are_still_checked(change, fault, cli):
    copied("noisy")
    edit(path := copied("episodic"), change)
    status, out, _ = cli("verify --json")
    verdicts = {line["ok"]: line for line in map(json.loads, out.splitlines())}
    assert (status, verdicts[False]["path"], "accuracy" in verdicts[True]["checked"]) == (1, str(path), True)
    assert fault in verdicts[False]["faults"][0]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_record_that_is_no_file_is_not_read():
    os.mkfifo("record.json")
    assert "no plain file" in fslbench.verify(".")[0].faults[0]


def test_only_a_rerun_exposes_made_up_outcomes():
    record = fslbench.run("gce", "digits-sym50", params={"epochs": 2}, device="cpu")
    (verdict,) = fslbench.verify(rerun=True, device="cpu")
    assert (verdict.ok, "rerun, with the same outcomes" in verdict.checked) == (True, True)
    assert "trust_auc" in verdict.unchecked

    perfect = Hits.pack(np.ones(500, bool))
    forged = {
        "metrics": dict.fromkeys(["accuracy", "accuracy_early_stopped"], 100.0),
        "outcomes": dict.fromkeys(record.outcomes, perfect),
        "curves": {"test_score": [100.0, 100.0]},
    }
    record.model_copy(update=forged).write(verdict.path)
    assert fslbench.verify()[0].ok
    assert "accuracy is 100.00, but the rerun gives" in fslbench.verify(rerun=True, device="cpu")[0].faults[0]


def test_a_rerun_takes_no_cached_network_and_runs_no_file_that_a_record_names(few_episodes):
    fslbench.run("protonet", "glyphs-5way1shot", params={"epochs": 1, "episodes": 4}, device="cpu")
    for stage in Path("cache").rglob("*.pt"):
        stage.write_text("damaged")
    Path("code.py").write_text("open('ran', 'w')")
    edit(next(Path("results").rglob("record.json")), lambda fields: fields["facts"].update(method_file="code.py"))
    assert fslbench.verify(rerun=True, device="cpu")[0].ok
    assert {stage.read_text() for stage in Path("cache").rglob("*.pt")} == {"damaged"}
    assert not Path("ran").exists()
