import json
import shlex
import sys
from pathlib import Path

import pytest

import fslbench
from fslbench.experiments.plan import Plan
from fslbench.registry import installed
from fslbench.reporting.commands import command
from fslbench.reporting.published import published, published_figures
from helpers import execute

RUN = "run --method ce --protocol digits-sym50 --set epochs=1"


def test_help_imports_no_torch():
    done = execute([sys.executable, "-X", "importtime", "-m", "fslbench", "--help"])
    assert done.returncode == 0
    assert "leaderboard" in done.stdout
    assert "click" in done.stderr
    assert "torch" not in done.stderr


def test_run_prints_one_json_object(cli):
    status, out, err = cli(RUN, "--json", "--seed", 3, "--set", " weight-decay = 1e-3", "--set", "nesterov=False")
    result = json.loads(out)
    assert status == 0
    assert result.keys() >= {"method", "protocol", "budget", "seed", "status", "params", "seconds", "metrics"}
    assert (result["seed"], result["params"]["weight_decay"], result["params"]["nesterov"]) == (3, 0.001, False)
    assert "left" in err


def test_a_failed_run_exits_with_1(cli):
    status, out, err = cli(RUN, "--json", "--set", "lr=1e12")
    assert (status, json.loads(out)["status"]) == (1, "failed")
    assert "not finite" in err


@pytest.mark.usefixtures("narrow")
def test_the_closing_table_names_the_budget_and_the_published_figure(cli, real_data):
    _, out, _ = cli("run --method ce --protocol cifar10-sym50 --set epochs=1 --data-dir", real_data)
    for part in ("budget quick", "accuracy_early_stopped", "79.87", "Lin 2023, table 5.2"):
        assert part in out
    assert fslbench.load_results().accuracy.item() > 20  # chance is 10
    assert "fslbench run --method ce --protocol cifar10-sym50 --budget paper --backbone preact32" in out


def test_the_command_beside_a_published_figure_runs(cli):
    command = published("cifar10-sym50", "ce")[0].command.replace("cifar10", "digits").removeprefix("fslbench")
    result = json.loads(cli(command, "--set", "epochs=1", "--json")[1])
    assert (result["status"], result["budget"], result["backbone"]) == ("ok", "paper", "preact32")
    assert result["params"]["lr"] == 0.02


def test_every_published_figure_has_a_protocol_and_valid_settings():
    rows = [row for row in published_figures() if installed().protocol(row.protocol).name == row.protocol]
    assert rows == published_figures()
    for row in rows:
        if method := installed().classes["method"].get(row.method):
            changes = dict(word.split("=") for word in row.settings.split())
            assert (
                Plan.make(method, installed().protocol(row.protocol), "paper", changes).overrides.keys()
                == changes.keys()
            )


def test_printed_commands_quote_their_words():
    words = shlex.split(command("run", "a; b", "$(p)", {"text": "it's", "list": [1, 2]}))
    assert words[3::2] == ["a; b", "$(p)", "text=it's", "list=[1, 2]"]


def test_tune_then_run_its_command_then_rank(cli):
    tune = "tune --method ce --protocol digits-sym50 --set epochs=2 --trials 3"
    study = json.loads(cli(tune, "--json")[1])
    assert (study.keys(), study["trials"]) == ({"params", "value", "trials", "study"}, 3)
    command = cli(tune)[1].splitlines()[-1].strip().removeprefix("fslbench")
    result = json.loads(cli(command, "--json")[1])
    assert result["params"] == study["params"]
    assert f"{result['metrics']['accuracy']:.2f}" in cli("leaderboard")[1]


@pytest.mark.parametrize(
    ("what", "expected"),
    [
        ("methods", {"name": "slssl", "family": "noisy-labels"}),
        ("protocols", {"name": "cifar10-sym50", "family": "noisy-labels"}),
        ("backbones", {"name": "preact32"}),
        ("datasets", {"name": "digits"}),
        ("plugins", {"name": "methods", "status": "ok"}),
    ],
)
def test_list(cli, what, expected):
    assert any(json.loads(line).items() >= expected.items() for line in cli("list --json", what)[1].splitlines())
    assert expected["name"] in cli("list", what)[1]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("SLSSL", "weight_loss"),
        ("cifar10-sym50", "90.13"),
        ("cifar10n-worst", "--method slssl-dividemix --protocol cifar10n-worst --budget paper"),
        ("clothing1m", "74.76"),
        ("coteaching", "oracles: noise-rate"),
        ("cifar10-pair35", "35% pair"),
        ("preact18", "11.2 million"),
    ],
)
def test_show(cli, name, expected):
    status, out, _ = cli("show", name)
    assert status == 0
    assert expected in out


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"{RUN} --method slsl", "did you mean 'slssl'"),
        (f"{RUN} --method qqqq", "choose from: afhn, analogy"),
        (f"{RUN} --protocol cifar-10-sym50", "did you mean 'cifar10-sym50'"),
        (f"{RUN} --protocol cifar10-sym101", "over 100"),
        (f"{RUN} --budget quik", "did you mean 'quick'"),
        (f"{RUN} --backbone preact-18", "did you mean 'preact18'"),
        (f"{RUN} --set epoch=3", "did you mean 'epochs'"),
        (f"{RUN} --set lr", "KEY=VALUE"),
        (f"{RUN} --set lr=fast", "lr='fast'"),
        (f"{RUN} --set lr=-1", "greater than 0"),
        (f"{RUN} --set lr=nan", "finite"),
        (f"{RUN} --set lr=[1", "JSON"),
        (f"{RUN} --set epochs=2.5", "integer"),
        (f"{RUN} --set schedule=wavy", "'triangle', 'steps' or 'cosine'"),
        (f"{RUN} --seed -1", "seed"),
        (f"{RUN} --seed x", "--seed"),
        (f"{RUN} --device cuda:99", "choose from: cpu"),
        (f"{RUN} --device tpu", "'tpu' is not available"),
        (f"{RUN} --results-dir occupied", "occupied: it is a file"),
        (f"{RUN} --results-dir occupied/below", "--results-dir"),
        (f"{RUN} --protocol cifar10-sym50", "digits-sym50, which needs no download"),
        (f"{RUN} --protocol cifar10-sym50 --data-dir broken", "data_batch_1 is damaged"),
        (f"{RUN} --protocol cifar10-sym50 --data-dir occupied", "--data-dir"),
        (f"{RUN} --protocol cifar10n-worse", "did you mean 'cifar10n-worst'"),
        (f"{RUN} --protocol clothing1m", "ask its authors"),
        ("run --method f-correction --protocol clothing1m --set matrix=oracle", "clothing1m offers none"),
        ("report --results-dir broken --seed 3", "no record.json with seed 3"),
        ("report occupied", "damaged"),
        ("run --method ce", "--protocol"),
        ("tune --method ce --protocol digits-sym50 --trials 0", "at least 1"),
        ("show slsl", "did you mean 'slssl'"),
        ("list", "methods"),
        ("leaderboard", "no results folder"),
        ("leaderboard --results-dir broken", "no record"),
    ],
)
def test_a_mistake_is_one_line_before_training(cli, line, expected):
    damaged = Path("broken/cifar-10-batches-py/data_batch_1")
    damaged.parent.mkdir(parents=True)
    for path in (damaged, Path("occupied")):
        path.write_text("mine")
    status, out, err = cli(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert expected in err
    assert {path: path.read_text() for path in Path().rglob("*") if path.is_file()} == dict.fromkeys(
        [damaged, Path("occupied")], "mine"
    )
