"""A record states what happened in its run."""

import errno
import os
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from pydantic import Field
from sqlalchemy import event
from submitit.core.job_environment import SignalHandler

import fslbench
from fslbench import NoisyLabelMethod, TrainingParams, UserError
from fslbench.experiments.plan import Plan
from fslbench.registry import installed
from fslbench.studies.storage import Storage
from helpers import ROOT
from own_images import describe, write_folders

pytestmark = pytest.mark.usefixtures("narrow")
DIGITS, ONE_EPOCH = "digits-sym20", {"epochs": 1}


def create_method(**attributes):
    return type("Custom", (NoisyLabelMethod,), {"name": "custom", **attributes})


def raise_undecodable_error(self, epoch):
    raise OSError(os.fsdecode(b"caf\xe9.png"))


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"train_epoch": lambda self, epoch: sys.exit(0)}, "SystemExit: 0"),
        ({"train_epoch": raise_undecodable_error}, "OSError: caf\\udce9.png"),
        ({"transition_matrix": lambda self: torch.full((10, 10), 1e20)}, "the metric transition_error is 1e+21"),
    ],
)
def test_abnormal_failure_gives_a_failed_record(attributes, expected):
    fslbench.run(create_method(**attributes), DIGITS, params=ONE_EPOCH)
    (record,) = fslbench.read_records("results")
    assert record.status == "failed"
    assert expected in record.error


def test_requeued_slurm_job_exits_without_a_failed_record():
    method = create_method(train_epoch=lambda self, epoch: SignalHandler._exit(Mock()))
    with pytest.raises(SystemExit):
        fslbench.run(method, DIGITS, params=ONE_EPOCH)
    assert fslbench.read_records("results") == []


@pytest.mark.parametrize("regime", [None, "fine-tuned"])
def test_declared_default_wins_over_the_recipes(regime):
    class Params(TrainingParams):
        lr: float = Field(1e-4)

    protocol = installed().protocol(DIGITS)
    protocol.regime = regime
    params = Plan.make(create_method(Params=Params), protocol, "paper", {}).params
    assert (params.lr, params.epochs) == (1e-4, 300)


def test_frozen_backbone_turns_off_a_declared_augmentation():
    protocol = installed().protocol("glyphs-5way1shot")
    protocol.regime = "frozen"
    assert Plan.make(installed().method("simpleshot"), protocol, "paper", {}).params.augment == "none"


def test_unpredicted_class_is_named_in_the_output_and_the_row(cli):
    Path("blind.py").write_text(
        "import fslbench, torch\n"
        "class Blind(fslbench.NoisyLabelMethod):\n"
        "    name = 'blind'\n"
        "    def predict(self, images): return self.network(images).index_fill(1, torch.tensor([7]), -1e9)\n"
    )
    _, out, _ = cli(f"run --method blind.py --protocol {DIGITS} --set epochs=8 --seed 2")
    assert "never predicts these classes: 7\n" in out
    assert "never predicts 7 at seed 2" in fslbench.leaderboard()[DIGITS]
    assert fslbench.run("ce", DIGITS, params={"epochs": 8}).unpredicted_classes == []


def test_changing_clean_test_updates_the_finished_record():
    write_folders()
    first = fslbench.run("ce", describe(), params=ONE_EPOCH)
    second = fslbench.run("ce", describe(clean_test=True), params=ONE_EPOCH)
    assert (first.facts["scored_labels"], second.facts["scored_labels"]) == ("given", "clean")
    assert second.finished == first.finished
    assert fslbench.read_records("results") == [second]


def test_noise_free_protocol_records_clean_validation_labels():
    assert fslbench.run("ce", "digits-clean-noisyval", params=ONE_EPOCH).facts["validation_labels"] == "clean"


def test_damaged_validation_record_does_not_block_the_tables(caplog):
    for split in ("test", "validation"):
        fslbench.run("ce", DIGITS, params=ONE_EPOCH, split=split)
    (path,) = Path("results").rglob("validation-*/record.json")
    path.write_bytes(path.read_bytes()[:99])
    assert list(fslbench.leaderboard()) == [DIGITS]
    assert f"{path} is damaged" in caplog.text


@pytest.mark.parametrize("write_output", [fslbench.leaderboard, fslbench.report])
def test_full_disk_is_reported_in_one_line(monkeypatch, write_output):
    def fail_sync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    fslbench.run("ce", DIGITS, params=ONE_EPOCH)
    monkeypatch.setattr(os, "fsync", fail_sync)
    with pytest.raises(UserError, match=r"cannot write to out .*No space left"):
        write_output(out="out")


@pytest.mark.usefixtures("no_workers")
def test_dry_run_lists_a_methods_directory_once(monkeypatch):
    listed, glob = [], Path.glob
    monkeypatch.setattr(Path, "glob", lambda path, *arguments: listed.append(path.name) or glob(path, *arguments))
    fslbench.sweep("ce", DIGITS, seeds=5, dry_run=True)
    assert listed.count("ce") == 1


def test_documented_grouping_separates_splits_and_parameters():
    for split, epochs in (("test", 1), ("test", 2), ("validation", 1)):
        fslbench.run("ce", DIGITS, params={"epochs": epochs}, split=split)
    example = (ROOT / "docs/sweeps.md").read_text(encoding="utf-8").split("```python\n")[1].split("```")[0]
    namespace = {"fslbench": fslbench, "done": fslbench.Sweep([], [])}
    exec(example.partition("\n")[2], namespace)  # without the sweep on its first line
    assert namespace["results"].groupby(namespace["row"]).size().tolist() == [1, 1]


def test_study_storage_replaces_a_dropped_connection():
    storage, connections = Storage("sqlite:///studies.db", Path("results")), []
    event.listen(storage._database.engine, "checkout", lambda connection, *arguments: connections.append(connection))
    storage.studies()
    for connection in connections:
        connection.close()
    assert storage.studies() == []


def test_protocol_suggestion_is_on_the_same_dataset():
    with pytest.raises(UserError, match="did you mean 'cifar100n-fine'"):
        installed().protocol("cifar100n-aggre")


def test_declared_default_reaches_a_worker_process():
    Path("slow.py").write_text(
        "import fslbench\n"
        "class Slow(fslbench.NoisyLabelMethod):\n"
        "    name = 'slow'\n"
        "    class Params(fslbench.TrainingParams):\n"
        "        lr: float = 1e-4\n"
    )
    (record,) = fslbench.sweep("slow.py", DIGITS, params=ONE_EPOCH).records
    assert (record.params["lr"], record.overrides) == (1e-4, ONE_EPOCH)
