"""Fails if the harness's results change while `NUMERICS_VERSION` does not.

After raising the version, add its reference values:

    FSLBENCH_RECORD_NUMERICS=1 pytest -n0 tests/benchmark/experiments/test_numerics.py

A method's own `version` is part of the key too. The runs are a few float32 steps, so that CPUs agree closely.
"""

import json
import os
from pathlib import Path

import pytest

import fslbench
from fslbench.experiments.provenance import NUMERICS_VERSION
from fslbench.protocols.multiclass import protocol as multiclass_protocol
from helpers import accepted

pytestmark = pytest.mark.usefixtures("narrow", "small", "few_episodes")
REFERENCE_PATH = Path(__file__).with_name("numerics.json")
PARAMS = {"epochs": 2, "lr": 0.01, "batch_size": 400, "episodes": 3, "queries": 5, "epoch_images": 800}
PARAMS |= {"warm_up_epochs": 1, "warm_up_batch_size": 400, "delay_epochs": 0, "m_steps": 1, "weight_batch_size": 400}
CASES = {
    "ce": "digits-instance40",
    "ce-ema": "digits-asym40-noisyval",
    "slssl": "digits-sym50",
    "dm-augdesc": "digits-pair20",
    "baseline": "digits-multiclass-1shot",
    "fdhnet": "digits-multiclass-2shot",
    "dunt": "digits-2way5shot-train-sym10-unlabelled-support-sym20",
}
DRAWS = ("observed_labels", "drawn_episodes", "shots", "training_images")


@pytest.mark.parametrize("method", CASES)
def test_results_match_the_numerics_version(method, monkeypatch):
    monkeypatch.setenv("FSLBENCH_CACHE", "cache")
    monkeypatch.setattr(multiclass_protocol, "QUICK_EXTRACTOR", {"epochs": 1, "batch_size": 300})
    params = accepted(method, PARAMS | ({"lr": 1e-4} if method in ("fdhnet", "dunt") else {}))
    record = fslbench.run(method, CASES[method], params=params, device="cpu", precision="float32")
    actual = {
        "draws": {"data": record.data} | {name: record.facts[name] for name in DRAWS if name in record.facts},
        "losses": {name: values for name, values in record.curves.items() if "loss" in name},
        "metrics": record.metrics,
    }
    references = json.loads(REFERENCE_PATH.read_text(encoding="utf-8"))
    key = f"{method} {record.method_version}, protocol {record.protocol_version}, numerics {NUMERICS_VERSION}"
    if os.environ.get("FSLBENCH_RECORD_NUMERICS") and key not in references:
        references = {name: values for name, values in references.items() if name.split()[0] != method} | {key: actual}
        REFERENCE_PATH.write_text(json.dumps(references, indent=1, sort_keys=True) + "\n", encoding="utf-8")
    expected = references[key]
    assert actual["draws"] == expected["draws"]
    assert actual["losses"] == {name: pytest.approx(values, rel=1e-3) for name, values in expected["losses"].items()}
    assert actual["metrics"] == pytest.approx(expected["metrics"], abs=1)
