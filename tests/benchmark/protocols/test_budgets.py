"""The budget `standard`, and the suffix -full."""

import numpy as np
import pytest

import fslbench
from fslbench import UserError
from fslbench.kit import contract
from fslbench.protocols.multiclass import protocol as multiclass_protocol
from fslbench.registry import installed
from fslbench.reporting.published import published
from helpers import accepted
from replaying import PARAMS, PROTOCOLS

METHODS = installed().classes["method"]
SHORTER = {"epochs": 2, "m_from": 1, "feature_epochs": 1, "estimate_epochs": 1, "episodes": 3, "queries": 5, "ways": 5}


@pytest.mark.usefixtures("narrow", "small", "few_episodes")
@pytest.mark.parametrize("name", METHODS)
def test_every_method_completes_a_shortened_standard_run(name, monkeypatch):
    monkeypatch.setattr("fslbench.training.backbones.ResNet9.width", 32)
    monkeypatch.setattr(
        multiclass_protocol, "STANDARD_EXTRACTOR", multiclass_protocol.STANDARD_EXTRACTOR | {"epochs": 2}
    )
    family = METHODS[name].family
    params = accepted(name, PARAMS[family] | SHORTER)
    backbone = "compact" if family == "multiclass" else None
    record = fslbench.run(
        name, PROTOCOLS[family], budget="standard", params=params, backbone=backbone, split="validation"
    )
    assert (record.status, record.within_budget) == ("ok", True)
    assert record.backbone == {"noisy-labels": "resnet9", "multiclass": "compact", "episodic": "conv4"}[family]
    assert None not in record.curves.get("loss", [])


def test_check_does_not_hold_a_method_to_a_budget_without_presets():
    class LongByDefault(fslbench.NoisyLabelMethod):
        name = "long-by-default"
        presets = {"*": {"epochs": 60}, "quick": {}, "paper": {}}

    findings = contract.findings(LongByDefault)
    assert next(finding for finding in findings if finding.check == "presets").passed


@pytest.mark.usefixtures("narrow")
def test_full_trains_on_the_validation_images_and_ranks_the_last_epoch():
    record = fslbench.run("f-correction", "digits-sym50-full", params={"epochs": 3, "estimate_epochs": 2})
    assert (record.facts["training_images"], record.facts["validation_images"]) == (1038 + 259, 0)
    assert record.facts["realised_noise_rate"] == pytest.approx(0.45, abs=0.03)
    assert (record.selected_epoch, record.params["lr"]) == (None, 0.2)  # the preset of digits-sym50
    assert record.metrics["accuracy"] == record.curves["test_score"][-1]
    assert not {"accuracy_early_stopped", "validation_score"} & {*record.metrics, *record.curves}
    assert all(verdict.ok for verdict in fslbench.verify())
    assert "f-correction" in fslbench.leaderboard()["digits-sym50-full"]
    assert fslbench.report()
    assert len(fslbench.Classifier().classes) == 10


@pytest.mark.parametrize("name", ["cifar10-sym50-full", "cifar10n-worst-full"])
def test_full_has_all_of_cifar_and_the_published_figures(name, all_real_data):
    protocol = installed().protocol(name)
    data = protocol.data(all_real_data, protocol.scales["quick"].training_images, seed=0)
    assert np.array_equal(data.rows, np.arange(50_000))
    assert published(name) == published(protocol.base_name) != []


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("digits-sym50-full", {"split": "validation"}, "tune or validate on digits-sym50"),
        ("digits-sym50-full-noisyval", {}, "excludes -noisyval"),
        ("digits-sym50-noisyval-full", {}, "excludes -noisyval"),
        ("clothing1m-full", {}, "unknown protocol"),
    ],
)
def test_full_rejects_requests_that_need_validation_data(name, options, cause):
    with pytest.raises(UserError, match=cause):
        fslbench.run("ce", name, **options)
