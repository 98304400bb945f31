"""A new author's way in: a file, a scaffolded package, and the manual's examples."""

import json
import re
import shlex
from pathlib import Path

import pytest

import fslbench
from fslbench import UserError
from fslbench.kit.scaffold import FIRST_PROTOCOLS
from helpers import COMMAND, ROOT, execute, install

SHORT = {"noisy-labels": {"epochs": 5}, "multiclass": {}, "episodic": {"epochs": 3}}
IDEA = """
import fslbench
from beside import FACTOR

class Half(fslbench.NoisyLabelMethod):
    name = "half"

    def loss(self, logits, batch):
        return FACTOR * super().loss(logits, batch)
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_steps_of_contributing_lead_to_a_leaderboard_row(cli, tmp_path):
    """As they are printed, but with shorter runs, and installed offline."""
    start, steps = (block.splitlines() for block in blocks("CONTRIBUTING.md", "sh")[:2])
    assert cli(start[0].removeprefix("fslbench"))[0] == 0
    install(start[1].removeprefix("pip install -e "), site := tmp_path / "site")
    shorter = [f"{step} --set epochs=5" if re.search("check|--method", step) else step for step in steps]
    lines = [
        line.replace("--trials 10", "--trials 2").replace("--seeds 3", "--seeds 2 --workers 1") for line in shorter
    ]
    script = (
        "import contextlib, sys, fslbench.cli\n"
        f"for words in {[['list', 'methods'], *(shlex.split(line)[1:] for line in lines)]}:\n"
        "    try: fslbench.cli.main(words)\n"
        "    except SystemExit as stop: assert not stop.code, words"
    )
    done = execute([COMMAND[0], "-c", script], PYTHONPATH=str(site))
    assert done.returncode == 0, done.stderr
    assert re.search(r"^my-method +noisy-labels", done.stdout, re.MULTILINE)
    assert re.search(r"^\| [12] \| my-method \(tuned in 2 trials", done.stdout, re.MULTILINE)
    versions = {record.method: record.environment.versions for record in fslbench.read_records(Path("results"))}
    assert versions["my-method"]["fslbench-my-method"] == "0.1.0"


@pytest.mark.parametrize("family", FIRST_PROTOCOLS)
@pytest.mark.usefixtures("narrow")
def test_each_familys_scaffold_passes_the_check_and_is_the_manuals_example(family, small):
    source = fslbench.new_plugin("my-method", family) / "fslbench_my_method/__init__.py"
    assert all(finding.passed for finding in fslbench.check(source, SHORT[family]))
    assert source.read_text() in blocks("docs/plugins.md", "python")
    assert family != "noisy-labels" or len(source.read_text().splitlines()) < 25


@pytest.mark.usefixtures("narrow")
def test_the_demanding_example_passes_the_check_and_finds_wrong_labels():
    Path("demanding.py").write_text(*blocks("CONTRIBUTING.md", "python"))
    assert all(finding.passed for finding in fslbench.check("demanding.py", {"epochs": 4, "batch_size": 32}))
    assert fslbench.run("demanding.py:Neighbours", "digits-sym50", params={"epochs": 5}).metrics["trust_auc"] > 0.9
    assert len(fslbench.Classifier().classes) == 10


@pytest.mark.parametrize(
    ("name", "message"),
    [("ce", "taken"), ("my method", "cannot name"), ("../up", "cannot name"), ("full", "not empty")],
)
def test_a_scaffold_overwrites_nothing(name, message):
    Path("full").mkdir()
    Path("full/README.md").write_text("mine")
    with pytest.raises(UserError, match=message):
        fslbench.new_plugin(name)
    assert [path.read_text() for path in Path().rglob("*.*")] == ["mine"]


def test_a_method_in_a_file_runs_here_and_in_workers_and_an_edit_trains_it_again(cli):
    Path("beside.py").write_text("FACTOR = 0.5")
    Path("idea.py").write_text(IDEA)
    common = "--method idea.py:Half --protocol digits-sym20 --set epochs=2 --json"
    alone = json.loads(cli(f"run {common}")[1])
    status, out, err = cli(f"sweep {common} --seeds 2 --workers 1")
    assert status == 0, err
    assert json.loads(out.splitlines()[0])["seconds"] == alone["seconds"]
    assert "already finished" in cli(f"run {common} --seed 1")[2]
    Path("idea.py").write_text(IDEA.replace("FACTOR *", "FACTOR / 4 *"))
    assert json.loads(cli(f"run {common}")[1])["metrics"] != alone["metrics"]


def test_an_edit_to_a_module_that_is_imported_lazily_trains_again():
    Path("idea.py").write_text(IDEA.replace("from beside", "lazy from beside"))
    for factor, command in [(0.5, "sweep"), (0.125, "run")]:
        Path("beside.py").write_text(f"FACTOR = {factor}")
        done = execute([*COMMAND, command, "--method=idea.py", "--protocol=digits-sym20", "--set=epochs=1"])
        assert done.returncode == 0, done.stderr
    first, second = (fslbench.Record.read(path) for path in Path("results").rglob("record.json"))
    assert first.curves["loss"] != second.curves["loss"]


@pytest.mark.parametrize(
    ("source", "method", "message"),
    [
        ("", "gone.py", "cannot read"),
        ("x = 1", "idea.py", "defines no method"),
        ("x = 1\n1 / 0", "idea.py", "line 2 of .*ZeroDivisionError"),
        ("class A(M): name = 'a'", "idea.py:B", "'B'"),
        ("class A(M): name = 'a'\nclass B(M): name = 'b'", "idea.py", "A and B; name one"),
        ("class A(M): pass", "idea.py", "needs a `name`"),
        ("class A(M): name = 'ce'", "idea.py", "the built-in ce"),
    ],
)
def test_a_mistake_in_a_methods_file_is_named(source, method, message):
    Path("idea.py").write_text(("from fslbench import NoisyLabelMethod as M\n" if "(M)" in source else "") + source)
    with pytest.raises(UserError, match=message):
        fslbench.run(method, "digits-sym20")
