import json
import re
import sys
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

import pytest

import fslbench
from fslbench.registry import Registry, installed
from helpers import ROOT, execute, install


def test_our_wheel_is_complete(tmp_path):
    install(ROOT, tmp_path / "site")
    script = (
        "import fslbench.cli, fslbench_plugins; print(fslbench.__file__, fslbench_plugins.__file__);"
        "fslbench.cli.main('run --method slssl --protocol digits-sym50 --set epochs=2'.split())"
    )
    done = execute([sys.executable, "-c", script], PYTHONPATH=str(tmp_path / "site"))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(str(tmp_path / "site")) == 2


HEAD = "import fslbench\nclass Mine(fslbench.NoisyLabelMethod): name = {name!r}\n@fslbench.hookimpl\n"


@pytest.fixture
def registry_with(tmp_path, monkeypatch):
    def load(source):
        (tmp_path / "stranger.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        sys.modules.pop("stranger", None)
        return Registry([EntryPoint("a-stranger", "stranger", "fslbench"), *entry_points(group="fslbench")])

    return load


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("import no_such_module", "no_such_module"),
        (HEAD.format(name="ce") + "def fslbench_methods(): return [Mine]", "'ce' is already taken"),
        (HEAD.format(name="mine") + "def fslbench_method(): return [Mine]", "unknown hook 'fslbench_method'"),
        (HEAD.format(name="mine") + "def fslbench_methods(): return 1 / 0", "ZeroDivisionError"),
        (HEAD.format(name="mine") + "def fslbench_methods(): return ['mine']", "must be a class"),
        ("def fslbench_methods(): return []", "hookimpl"),
        ("raise SystemExit('no licence')", "no licence"),
        (HEAD.format(name="mine") + "def fslbench_backbones(): return [Mine]", "no subclass of fslbench.Backbone"),
    ],
)
def test_a_faulty_plugin_is_named_and_harms_no_other(registry_with, source, fault, caplog):
    registry = registry_with(source)
    assert [plugin.name for plugin in registry.plugins if plugin.faults] == ["a-stranger"]
    assert fault in caplog.text
    assert registry.classes == installed().classes


def test_a_dataset_and_a_backbone_plug_in(registry_with, monkeypatch, cli):
    registry = registry_with("""
import numpy as np, torch, fslbench

class Shades(fslbench.Dataset):
    name, classes, mean, std = "two-shades", ("dark", "light"), (0.5,), (0.5,)
    def load(self, part, folder):
        labels = np.arange(400) % 2
        return fslbench.LabelledImages((255 * labels).repeat(16).reshape(400, 4, 4, 1).astype("u1"), labels)

class Pixels(fslbench.Backbone):
    name, width = "pixels", 16
    def forward(self, images):
        print("plugins may print")
        return images.flatten(1)

@fslbench.hookimpl
def fslbench_datasets(): return [Shades]
@fslbench.hookimpl
def fslbench_backbones(): return [Pixels]
""")
    monkeypatch.setattr(installed(), "classes", registry.classes)
    _, out, err = cli("run --method ce --protocol two-shades-sym20 --backbone pixels --set epochs=5 --json")
    assert json.loads(out)["metrics"]["accuracy"] == 100
    assert "plugins may print" in err


@pytest.mark.usefixtures("narrow")
def test_the_manuals_protocol_plugs_in_and_a_broken_one_is_named(registry_with, monkeypatch, cli):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(encoding="utf-8"), re.DOTALL)
    registry = registry_with(f"""{blocks[-1]}
class Broken(NextClass):
    name = "broken"
    @classmethod
    def parse_base(cls, name, datasets): return 1 / 0

@fslbench.hookimpl
def fslbench_protocols(): return [Broken, NextClass]
""")
    monkeypatch.setattr(installed(), "classes", registry.classes)
    monkeypatch.setattr(installed(), "plugins", registry.plugins)
    assert re.search("a-stranger.*'broken' fails with ZeroDivisionError", cli("list plugins")[1])
    assert "digits-next " in cli("list protocols")[1]
    record = fslbench.run("ce", "digits-next", params={"epochs": 15})  # a shorter run depends too much on its seed
    assert record.facts["realised_noise_rate"] == pytest.approx(0.2, abs=0.03)
    assert record.metrics["accuracy"] > 70
    with pytest.raises(fslbench.UserError, match="digits-next has no noisy validation labels"):
        fslbench.run("ce", "digits-next-noisyval")


def test_every_public_name_resolves_and_type_checkers_see_it():
    source = Path(fslbench.__file__).read_text()
    for name in fslbench.__all__:
        home = getattr(fslbench, name).__module__
        assert f"{home if home.startswith('fslbench') else ''} import {name} as {name}" in source


def test_the_reference_has_every_public_name():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in fslbench.__all__ if not re.search(f"`{name}[`(]", page)] == []
