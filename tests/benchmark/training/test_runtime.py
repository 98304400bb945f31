import pytest
import torch

from fslbench.experiments.executors.local import divide
from fslbench.training.runtime import Runtime

cudnn = torch.backends.cudnn


def test_run_keeps_the_callers_cudnn_settings(monkeypatch):
    monkeypatch.setattr(cudnn, "deterministic", True)
    cudnn.conv.fp32_precision = "ieee"
    try:
        with Runtime.choose("cpu").active():
            assert (cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32) == (True, False, False)
        assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("ieee", "tf32")
    finally:
        cudnn.allow_tf32 = True


def test_run_restores_the_default_cudnn_settings():
    with Runtime.choose("cpu").active():
        assert (cudnn.benchmark, cudnn.allow_tf32) == (True, False)
    assert (cudnn.benchmark, cudnn.allow_tf32) == (False, True)


def test_mps_is_used_only_on_request(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert Runtime.choose().device.type != "mps"
    assert (Runtime.choose("mps").device.type, Runtime.choose("mps").precision) == ("mps", "float32")


@pytest.mark.parametrize(("hip_version", "variable"), [("7.0", "HIP_VISIBLE_DEVICES"), (None, "CUDA_VISIBLE_DEVICES")])
def test_workers_select_their_gpu_through_the_effective_variable(monkeypatch, hip_version, variable):
    monkeypatch.setattr(torch.version, "hip", hip_version)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "2,5")
    assert [environment[variable] for environment in divide(4, ["2", "5"], None, None)] == ["2", "5"]
