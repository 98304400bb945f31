import os
import socket
from pathlib import Path

import pytest
from hypothesis import settings

from fslbench.cli import main
from fslbench.datasets.cifar import Cifar10

os.environ.setdefault("OMP_NUM_THREADS", "1")  # before torch loads: the tests run two at a time
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")
REAL_DATA = Path(os.environ.get("FSLBENCH_DATA") or os.devnull).expanduser().absolute()
SAMPLES = Path(os.environ.get("FSLBENCH_SAMPLES") or os.devnull).expanduser().absolute()


@pytest.fixture(scope="session")
def dead_address():
    """A loopback port that we hold and that refuses every connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, dead_address):
    """No test reaches the network, the user's folders or the checkout."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FSLBENCH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("FSLBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FSLBENCH_MIRROR", dead_address)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture
def hub_weights(tmp_path):
    """Random ResNet-50 weights, where the hub's client keeps those that it has fetched."""
    from safetensors.torch import save_file
    from torchvision.models import resnet50

    home, commit = tmp_path / "hub/models--timm--resnet50.tv_in1k", "0" * 40
    for folder in ("refs", f"snapshots/{commit}"):
        (home / folder).mkdir(parents=True)
    (home / "refs/main").write_text(commit)
    save_file(resnet50(zero_init_residual=True).state_dict(), path := home / f"snapshots/{commit}/model.safetensors")
    yield path
    path.unlink()


@pytest.fixture(scope="session")
def real_data():
    if not (REAL_DATA / Cifar10.archive.folder).is_dir():
        pytest.skip("needs CIFAR-10: set FSLBENCH_DATA to the folder that holds cifar-10-batches-py")
    return REAL_DATA


@pytest.fixture(scope="session")
def all_real_data(real_data):
    for name in ("cifar-100-python", "CIFAR-10_human.pt", "CIFAR-100_human.pt"):
        if not (real_data / name).exists():
            pytest.skip(f"needs CIFAR-100 and CIFAR-N: put {name} in FSLBENCH_DATA")
    return real_data


@pytest.fixture
def cli(capsys):
    """Run a command line in this process, and return its exit status, stdout and stderr."""

    def call(line, *more):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *map(str, more)])
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def samples():
    """A folder that holds cuts of the few-shot datasets under samples/, and AwA's tables under awa/."""
    if not (SAMPLES / "samples" / "CUB_200_2011").is_dir():
        pytest.skip("needs samples of CUB, Flowers and mini-ImageNet: set FSLBENCH_SAMPLES")
    return SAMPLES


@pytest.fixture
def small(monkeypatch, tmp_path_factory, request):
    """Small multi-class protocols, whose extractors are trained once for all tests."""
    from few_shot import shrink

    shrink(monkeypatch.setattr)
    cache = "narrow-cache" if "narrow" in request.fixturenames else "few-shot-cache"
    monkeypatch.setenv("FSLBENCH_CACHE", str(tmp_path_factory.getbasetemp() / cache))


@pytest.fixture
def narrow(monkeypatch):
    """The small backbones with fewer channels, in this process only."""
    monkeypatch.setattr("fslbench.training.backbones.Compact.width", 32)
    monkeypatch.setattr("fslbench.training.few_shot_backbones.Conv4.filters", 24)


@pytest.fixture
def few_episodes(monkeypatch):
    from episodic import shrink

    shrink(monkeypatch.setattr)


@pytest.fixture
def no_workers(monkeypatch):
    """Sweeps train in this process, which saves a worker's imports."""
    from fslbench.experiments.executors import choice

    monkeypatch.setattr(choice, "Processes", lambda runtime, *others: choice.ThisProcess(runtime, progress=False))
