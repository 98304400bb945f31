"""Results follow the code that ran."""

import importlib
import sys
from pathlib import Path

import pytest

import fslbench
from fslbench.experiments import provenance
from fslbench.experiments.lookup import find_method
from fslbench.experiments.provenance import code_hash
from helpers import ROOT

PROTOCOL, ONE_EPOCH = "digits-clean", {"epochs": 1}
SOURCE = '''{imports}
import fslbench


class Constant(fslbench.NoisyLabelMethod):
    """{docstring}"""

    name = "constant"

    def train_epoch(self, epoch):
        self.log(label={label})

    def predict(self, images):
        scores = images.new_zeros(len(images), 10)
        scores[:, {label}] = 1
        return scores
'''


@pytest.fixture(autouse=True)
def isolated_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    for name in ("label_helper", "constant"):
        sys.modules.pop(name, None)


def write_method(label, imports="", docstring="Predicts one class."):
    Path("constant.py").write_text(SOURCE.format(label=label, imports=imports, docstring=docstring))
    return "constant.py"


def write_helper(label):
    """Write a helper module into a directory of sys.path that is not the method's."""
    Path("elsewhere").mkdir(exist_ok=True)
    Path("elsewhere/label_helper.py").write_text(f"LABEL = {label}\n")
    sys.path.append(str(Path("elsewhere").absolute()))
    importlib.invalidate_caches()


def run_method(method, **options):
    return fslbench.run(method, PROTOCOL, params=ONE_EPOCH, **options)


def sweep_method(method, **options):
    return fslbench.sweep(method, PROTOCOL, params=ONE_EPOCH, **options)


def get_current_labels():
    """Return the predicted label of each seed that the tables count."""
    results = fslbench.load_results().query("method == 'constant' and not outdated")
    records = {record.seed: record for record in fslbench.read_records("results") if record.method == "constant"}
    return {seed: records[seed].curves["label"][0] for seed in results.seed}


def test_tables_follow_a_reverted_edit():
    original, edited, reverted = (run_method(write_method(label)) for label in (1, 8, 1))
    accuracy = original.metrics["accuracy"]
    assert reverted.finished == original.finished
    assert edited.metrics["accuracy"] != accuracy
    run_method("ce")
    assert get_current_labels() == {0: 1}
    assert fslbench.compare("constant", "ce").mean_a == accuracy
    assert f"| {accuracy:.2f} |" in fslbench.leaderboard()[PROTOCOL]


@pytest.mark.usefixtures("no_workers")
def test_row_never_mixes_revisions_and_names_outdated_seeds(caplog):
    sweep_method(write_method(1), seeds=3)
    sweep_method("ce", seeds=3)
    run_method(write_method(8), seed=1)
    assert get_current_labels() == {1: 8}
    assert "outdated seeds: 0 2," in fslbench.leaderboard()[PROTOCOL]
    assert fslbench.compare("constant", "ce").seeds == [1]
    assert "outdated seeds of constant epochs=1: 0, 2" in caplog.text
    run_method(write_method(1), seed=0)
    assert get_current_labels() == {0: 1, 1: 1, 2: 1}


def test_reuse_leaves_a_record_unchanged_when_the_tables_show_it():
    for label in (1, 8):
        run_method(write_method(label))
    contents = {path: path.read_bytes() for path in Path("results").rglob("record.json")}
    run_method("constant.py")
    assert {path: path.read_bytes() for path in contents} == contents


def test_comments_docstrings_and_formatting_cost_no_work():
    first = run_method(write_method(1))
    assert run_method(write_method("(1)", imports="# a comment", docstring="Reworded.")) == first


def test_hash_is_of_the_imported_helper_until_it_is_reloaded():
    write_helper(1)
    helper = importlib.import_module("label_helper")
    write_helper(8)  # before anything is hashed
    stale = run_method(write_method("label_helper.LABEL", "import label_helper"))
    importlib.reload(helper)
    reloaded = run_method("constant.py")
    assert (stale.curves["label"], reloaded.curves["label"]) == ([1], [8])
    write_helper(1)
    importlib.reload(helper)
    assert run_method("constant.py").finished == stale.finished


def test_hash_is_of_the_imported_plugin_module():
    sys.path.append(str(Path(write_method(1)).absolute().parent))
    imported = importlib.import_module("constant").Constant
    expected = code_hash([find_method("constant.py")])
    write_method(8)
    assert code_hash([imported]) == expected != code_hash([find_method("constant.py")])


def test_hash_follows_a_lazy_helper_that_is_not_imported_yet():
    write_helper(1)
    method = find_method(write_method("label_helper.LABEL", "lazy import label_helper"))
    before = code_hash([method])
    write_helper(8)
    assert code_hash([method]) != before


def test_worker_with_an_edited_helper_claims_neither_revision():
    write_helper(1)
    method = find_method(write_method("LABEL", "from label_helper import LABEL"))
    write_helper(8)  # the worker imports this, and gets the parent's LABEL with the class
    (record,) = sweep_method(method).records
    assert record.curves["label"] == [1]
    importlib.reload(sys.modules["label_helper"])
    assert record.code_hash != run_method(method).code_hash


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize("train", [run_method, sweep_method])
def test_force_replaces_the_record_after_a_change_that_no_hash_sees(train):
    method = write_method("int(Path('label.txt').read_text())", "from pathlib import Path")
    for label, force, expected in ((1, False, 1), (8, False, 1), (8, True, 8)):
        Path("label.txt").write_text(str(label))
        train(method, force=force)
        assert get_current_labels() == {0: expected}


@pytest.mark.usefixtures("narrow")
def test_force_trains_cached_stages_again():
    options = {"params": {"epochs": 1, "estimate_epochs": 1}, "split": "validation"}
    fslbench.run("f-correction", PROTOCOL, **options)
    (stage,) = Path("cache").rglob("*.pt")
    modified = stage.stat().st_mtime_ns
    fslbench.run("f-correction", PROTOCOL, force=True, **options)
    assert stage.stat().st_mtime_ns > modified


@pytest.mark.usefixtures("no_workers")
def test_accepted_records_share_a_row_with_new_seeds():
    sweep_method(write_method(1), seeds=2)
    write_method(8)
    assert [run.status for run in sweep_method("constant.py", seeds=2, dry_run=True).runs] == ["due", "due"]
    done = sweep_method("constant.py", seeds=3, accept_outdated=True)
    assert [run.reused for run in done.runs] == [True, True, False]
    assert get_current_labels() == {0: 1, 1: 1, 2: 8}
    assert all(verdict.ok for verdict in fslbench.verify())


@pytest.mark.usefixtures("no_workers", "narrow")
def test_work_of_other_code_is_named_or_accepted(monkeypatch, caplog):
    (tuned,) = sweep_method("ce", trials=2).records
    monkeypatch.setattr(provenance, "NUMERICS_VERSION", 0)
    assert sweep_method("ce", trials=2, accept_outdated=True).records == [tuned]
    with caplog.at_level("INFO", "fslbench"):
        sweep_method("ce", trials=2)
    assert f"not continuing the study {tuned.tuning.study}, whose 2 trials" in caplog.text
    assert "not reusing results/digits-clean/quick/ce/test-seed0" in caplog.text


def test_committed_sweep_has_no_pending_run_once_its_records_are_accepted(all_real_data):
    directories = {"results_dir": ROOT / "leaderboards/records", "data_dir": all_real_data}
    done = fslbench.sweep(file=ROOT / "leaderboards/sweep.toml", accept_outdated=True, dry_run=True, **directories)
    assert [run.label for run in done.runs if run.status != "ok"] == []
