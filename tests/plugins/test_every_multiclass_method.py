"""The contract that every registered multi-class method keeps."""

import os
import shutil
import signal

import pytest
import torch

import fslbench
from few_shot import prepared, shrunk_until_killed
from helpers import accepted, kill_a_run, methods_of, results_of

pytestmark = pytest.mark.usefixtures("small")
METHODS = methods_of("multiclass")
SHORT = {"epochs": 3, "episodes": 15, "ways": 5, "clusters": 4, "hidden_width": 64, "batch_size": 16}


def short(method):
    return accepted(method, SHORT)


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_it_learns_novel_classes_in_both_halves(method):
    record = fslbench.run(method, "glyphs-semantic-2shot", params=short(method), device="cpu")
    assert record.metrics["top1_novel_only"] > 25  # chance is 8
    assert record.metrics["top1_base"] > 25  # and here 3


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_it_passes_the_plugin_check(method):
    assert all(finding.passed for finding in fslbench.check(method, short(method)))


@pytest.mark.parametrize("method", [METHODS["fdhnet"]])
@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_a_killed_run_resumes_to_the_same_result(method, monkeypatch, caplog):
    request = method.name, "glyphs-multiclass-1shot"
    options = {"params": short(method), "device": "cpu", "progress": False, "split": "validation"}
    prepared("baseline", request[1], "validation")
    extractor_only = shutil.copytree(os.environ["FSLBENCH_CACHE"], "another")
    kill_a_run(shrunk_until_killed, request, options)
    with caplog.at_level("INFO", "fslbench"):
        resumed = fslbench.run(*request, **options)
    assert f"resuming {method.name} after epoch 2 of 3" in caplog.text

    monkeypatch.setenv("FSLBENCH_CACHE", extractor_only)
    torch.rand(1)  # the caller's random state must not matter
    assert results_of(resumed) == results_of(fslbench.run(*request, results_dir="unbroken", **options))
    assert resumed.metrics["top1_novel_only"] > 25


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_learns_from_the_same_shots(method):
    on_cpu, on_gpu = (
        fslbench.run(method, "glyphs-semantic-2shot", params=short(method), device=d) for d in ("cpu", "cuda")
    )
    assert on_gpu.facts["shots"] == on_cpu.facts["shots"]
    assert on_gpu.metrics["top1_novel_only"] > 25
