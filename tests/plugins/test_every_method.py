"""The contract that every registered noisy-label method keeps. The first test is for all families."""

import signal

import pytest
import torch

import fslbench
from fslbench.registry import installed
from helpers import kill_a_run, methods_of, results_of, run_until_killed, short

METHODS = methods_of("noisy-labels")
each_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


@pytest.mark.parametrize("method", installed().classes["method"].values(), ids=lambda method: method.name)
def test_every_parameter_is_described(method):
    assert all(field.description for field in method.Params.model_fields.values())


@each_method
@pytest.mark.usefixtures("narrow")
def test_it_passes_the_plugin_check(method):
    params = short(method, batch_size=32, lr=0.1, weight_decay=1e-3, estimate_epochs=8)
    assert all(finding.passed for finding in fslbench.check(method, params))


@pytest.mark.parametrize("method", [METHODS["slssl"], METHODS["dividemix"]])
@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_it_learns_and_a_killed_run_resumes_to_the_same_result(method, monkeypatch, caplog):
    request = method.name, "digits-sym20"
    options = {
        "params": short(method, batch_size=64, lr=0.1, weight_decay=1e-3, estimate_epochs=12),
        "device": "cpu",
        "progress": False,
    }
    kill_a_run(run_until_killed, request, options)
    with caplog.at_level("INFO", "fslbench"):
        resumed = fslbench.run(*request, **options)
    assert f"resuming {method.name} after epoch 3 of 4" in caplog.text

    monkeypatch.setenv("FSLBENCH_CACHE", "another")
    torch.rand(1)  # the caller's random state must not matter
    assert results_of(resumed) == results_of(fslbench.run(*request, results_dir="unbroken", **options))
    assert resumed.metrics["accuracy"] > 60


@each_method
@pytest.mark.usefixtures("narrow")
def test_extreme_noise_and_a_lone_last_sample_give_finite_numbers(method):
    params = short(method, batch_size=61, warm_up_batch_size=61, epochs=2, m_from=1)  # 1038 = 17 * 61 + 1
    record = fslbench.run(method, "digits-sym90", params=params, split="validation")
    assert record.status == "ok"
    assert ("trust_auc" in record.metrics) == (method.name not in ("ce", "ce-ema", "slssl-e"))
    assert None not in record.curves["loss"]


@each_method
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_cuda_learns_from_the_same_draws(method, precision):
    on_cpu = fslbench.run(method, "digits-sym20", params=short(method, epochs=1), device="cpu")
    on_gpu = fslbench.run(method, "digits-sym20", device="cuda", precision=precision)
    assert on_gpu.facts == on_cpu.facts
    assert on_gpu.metrics["accuracy_early_stopped"] > 85
