"""Replayed steps against eager steps, for every built-in method that declares static steps."""

import pytest
import torch

from fslbench.registry import installed
from fslbench.static_steps import declares_static_steps
from fslbench.training.replay import CudaGraphExecutor
from replaying import CpuGraphExecutor, UncapturedExecutor, run_with_executor

pytestmark = pytest.mark.usefixtures("narrow", "small", "few_episodes")
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
METHODS = installed().classes["method"]
STATIC_METHODS = {name: method for name, method in METHODS.items() if declares_static_steps(method)}
VARIANTS = {
    "ce-adamw-clipped": ("ce", {"optimiser": "adamw", "lr": 1e-3, "max_gradient_norm": 0.5}),
    "coteaching-adam": ("coteaching", {"optimiser": "adam", "lr": 1e-3, "decay_from": 2}),
    "slssl-second-order": ("slssl", {"second_order": True, "corruptions": 2, "weight_statistics": "running"}),
    "dunt-episode": ("dunt", {"cleansing": "episode", "drop_ramp": 0.5, "augment": "crop"}),
    "simpleshot": ("simpleshot", {}),
    "baseline-plus-plus": ("baseline-plus-plus", {}),
}
CASES = {name: (name, {}) for name in STATIC_METHODS} | VARIANTS


def test_methods_with_trained_networks_declare_static_steps():
    untrained = {"baseline", "cosine-means", "residual-transfer"}
    trained_by_another_class = {"simpleshot", "baseline-plus-plus", "protonet-median", "rnnp"}
    assert METHODS.keys() - STATIC_METHODS.keys() == {*untrained, *trained_by_another_class, "protonet-coteaching"}


def assert_replay_matches_eager_steps(monkeypatch, case, executor_class, device):
    """Require curves equal to those of the same steps without capture, and losses close to those of plain steps."""
    name, params = CASES[case]
    (eager, _), (uncaptured, _), (replayed, launch_count) = (
        run_with_executor(monkeypatch, executor, METHODS[name], params, device=device, precision="float32")
        for executor in (None, UncapturedExecutor, executor_class)
    )
    assert launch_count >= 3
    assert replayed == uncaptured
    assert replayed.get("loss", []) == pytest.approx(eager.get("loss", []), rel=0.01)  # schedules round to float32


@pytest.mark.parametrize("case", ["ce-ema", "elr", "coteaching-adam", "mlnt", "dividemix", "fdhnet", "dunt-episode"])
def test_cpu_replay_matches_eager_steps(case, monkeypatch):
    assert_replay_matches_eager_steps(monkeypatch, case, CpuGraphExecutor, "cpu")


@pytest.fixture
def deterministic_algorithms():
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@requires_cuda
@pytest.mark.usefixtures("deterministic_algorithms")
@pytest.mark.filterwarnings("ignore:.*[Dd]eterministic")
@pytest.mark.parametrize("case", CASES)
def test_cuda_replay_matches_eager_steps(case, monkeypatch):
    assert_replay_matches_eager_steps(monkeypatch, case, CudaGraphExecutor, "cuda")


@requires_cuda
@pytest.mark.parametrize("name", ["slssl", "dividemix"])
def test_cuda_replay_of_compiled_steps_matches_eager_steps(name, monkeypatch):
    options = {"device": "cuda", "precision": "float32"}
    eager, _ = run_with_executor(monkeypatch, None, METHODS[name], compile="off", **options)
    replayed, launch_count = run_with_executor(monkeypatch, CudaGraphExecutor, METHODS[name], compile="on", **options)
    assert launch_count >= 3
    assert replayed["loss"] == pytest.approx(eager["loss"], rel=0.02)
