"""The contract that every registered episodic method keeps."""

import signal

import pytest
import torch

import fslbench
from episodic import examiner_of, short, shrunk_until_killed, untrained
from fslbench.protocols.episodic import scoring
from fslbench.training import state
from fslbench.training.network import mode
from helpers import kill_a_run, methods_of, results_of

pytestmark = pytest.mark.usefixtures("few_episodes")
METHODS = methods_of("episodic")
each_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
NOISY = "glyphs-5way5shot-train-sym10-unlabelled-support-sym20"


@each_method
@pytest.mark.usefixtures("narrow")
def test_it_passes_the_plugin_check(method):
    assert all(finding.passed for finding in fslbench.check(method, short(method)))


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_a_killed_run_resumes_to_the_same_result(monkeypatch, caplog):
    request, options = ("protonet", NOISY), {"params": short("protonet"), "device": "cpu", "progress": False}
    kill_a_run(shrunk_until_killed, request, options)
    with caplog.at_level("INFO", "fslbench"):
        resumed = fslbench.run(*request, **options)
    assert "resuming protonet after epoch 2 of 3" in caplog.text
    monkeypatch.setenv("FSLBENCH_CACHE", "another")
    torch.rand(1)  # the caller's random state must not matter
    assert results_of(resumed) == results_of(fslbench.run(*request, results_dir="unbroken", **options))


@each_method
def test_scores_depend_on_no_other_episode_and_no_other_query(method, monkeypatch):
    examiner, instance = examiner_of("glyphs-5way5shot"), untrained(method, **short(method))
    (asked,) = scoring.questions(examiner.scored.index, examiner.sampling, 3)
    with torch.no_grad(), mode(*state.modules(vars(instance)), training=False):
        scorer = scoring.Scorer(instance, examiner.scored.images)
        together = torch.cat(list(scorer.scores(asked.support, asked.queries)))
        monkeypatch.setattr(scoring, "BATCH_NUMBERS", dict.fromkeys(scoring.BATCH_NUMBERS, 1))
        backwards = torch.cat(list(scorer.scores(asked.support[::-1], asked.queries[::-1])))
        alone = torch.cat(list(scorer.scores(asked.support, asked.queries[:, 7:8])))
    assert torch.allclose(backwards.flip(0), together, atol=1e-5)
    assert torch.allclose(alone, together[:, 7:8], atol=1e-5) == ("query-batch" not in method.oracles)


@each_method
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_learns_from_the_same_episodes(method):
    on_cpu, on_gpu = (fslbench.run(method, NOISY, params=short(method), device=device) for device in ("cpu", "cuda"))
    assert on_gpu.facts == on_cpu.facts
    assert on_gpu.metrics["accuracy"] > 40
