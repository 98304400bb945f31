import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from optuna_dashboard._storage_url import get_storage

import fslbench
from fslbench import NoisyLabelMethod, Range, UserError
from fslbench.datasets.digits import Digits
from fslbench.experiments import provenance
from fslbench.experiments.request import Request
from fslbench.experiments.space import search_space
from fslbench.experiments.tune import median_floors
from fslbench.studies.storage import Storage
from helpers import methods_of
from sweeping import DIGITS, Diarist, diary, files_in

pytestmark = pytest.mark.usefixtures("narrow")
PROTOCOLS = {"noisy-labels": DIGITS, "multiclass": "glyphs-semantic-1shot", "episodic": "glyphs-5way5shot"}


class Fragile(NoisyLabelMethod):
    name = "fragile"
    presets = {"quick": {"epochs": 3, "lr": 0.001}, "quick:digits-pair*": {"lr": 0.5}}
    space = {"lr": Range(0.01, 0.3, log=True), "batch_size": Range(32, 64), "nesterov": [True, False]}

    def train_epoch(self, epoch):
        if self.params.lr == 0.5:
            raise FloatingPointError("too fast")
        super().train_epoch(epoch)


def tune(trials, protocol="digits-sym20", **options):
    return fslbench.tune(Fragile, protocol, trials=trials, device="cpu", **options)


def test_it_starts_from_the_preset_and_improves_on_it():
    study = tune(4, params={"nesterov": False})
    values = [record.metrics["accuracy"] for record in study.records]
    assert study.records[0].overrides == {"nesterov": False}
    assert study.value == max(values) > values[0]
    assert study.params == study.records[values.index(study.value)].params
    assert {(record.split, record.params["nesterov"]) for record in study.records} == {("validation", False)}


def test_a_resumed_study_has_the_trials_of_an_unbroken_one():
    start = tune(3)
    resumed, unbroken = tune(7), tune(7, results_dir="unbroken")
    assert resumed.records[:3] == start.records  # down to their finishing times, so they did not run again
    assert [record.params for record in resumed.records] == [record.params for record in unbroken.records]
    assert len({record.key() for record in resumed.records}) == 7


def test_a_failed_trial_does_not_end_the_study():
    study = tune(2, "digits-pair20")
    assert [record.status for record in study.records] == ["failed", "ok"]
    assert study.best is study.records[1]


def test_nothing_to_search():
    with pytest.raises(UserError, match="nothing left to tune"):
        tune(2, params={"lr": 0.1, "batch_size": 32, "nesterov": True})


def trials_of(study):
    return [(trial.params, trial.status, trial.value) for trial in study.history]


@pytest.mark.parametrize("family", PROTOCOLS)
def test_every_method_takes_the_ends_of_its_space_and_has_one_if_it_has_parameters(family):
    assert methods_of(family)
    for method in methods_of(family).values():
        run = Request.make(method, PROTOCOLS[family]).checked()
        space = search_space(run, {})
        assert bool(space) == bool(method.Params.model_fields), method.name
        assert search_space(run, space) == space


def test_a_space_can_be_narrowed_and_widened_and_the_preset_still_comes_first():
    space = {"lr": "0.1:0.2:log", "schedule": "steps, cosine", "batch_size": [50, 100], "momentum": Range(0.5, 0.6)}
    first, *others = (trial.params for trial in tune(6, space=space).history)
    assert first == {"lr": 0.001, "batch_size": 128, "nesterov": True, "schedule": "triangle", "momentum": 0.9}
    for params in others:
        assert 0.1 <= params["lr"] <= 0.2 and 0.5 <= params["momentum"] <= 0.6
        assert params["schedule"] in ("steps", "cosine") and params["batch_size"] in (50, 100)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"space": {"rate": "0:1"}}, "unknown parameter"),
        ({"space": {"lr": "0.2:0.1"}}, "lower end first"),
        ({"space": {"weight_decay": "0:1:log"}}, "above 0 on a log scale"),
        ({"space": {"lr": "-1:1"}}, "bad parameter lr=-1"),
        ({"space": {"lr": "a:b"}}, "cannot read the range"),
        ({"space": {"batch_size": "1.5:8"}}, "bad parameter batch_size"),
        ({"space": {"nesterov": "0:1"}}, "no number"),
        ({"space": {"schedule": "steps,fast"}}, "bad parameter schedule"),
        ({"space": {"lr": "0.1:1"}, "params": {"lr": 0.1}}, "both fixed and searched"),
        ({"storage": "studies.db"}, "no database URL"),
        ({"storage": "nosuchdatabase://me:secret@127.0.0.1/db"}, r"nosuchdatabase://me:\*\*\*@127"),
        ({"workers": 0}, "number of workers"),
        ({"slurm": {"mem": "1G"}}, "need --executor slurm"),
    ],
)
def test_a_mistake_is_named_before_any_trial(options, cause):
    with pytest.raises(UserError, match=cause) as error:
        tune(2, **options)
    assert "secret" not in str(error.value)
    assert not list(Path().rglob("record.json"))


def test_no_trial_sees_the_test_labels(monkeypatch):
    def permuted(self, part, folder):
        asked.append(part)
        found = load(self, part, folder)
        return found.relabelled(np.roll(found.labels, 1)) if part == "test" else found

    before, load, asked = tune(5), Digits.load, []
    monkeypatch.setattr(Digits, "load", permuted)
    assert trials_of(tune(5, results_dir="permuted")) == trials_of(before)
    assert set(asked) == {"train"}


def test_a_tuner_that_is_stopped_in_a_trial_and_a_torn_journal_lose_nothing(monkeypatch):
    def interrupted(self, epoch):
        if len(diary()) == 5:
            raise KeyboardInterrupt
        train_epoch(self, epoch)

    train_epoch = Diarist.train_epoch
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Diarist, "train_epoch", interrupted)
        fslbench.tune(Diarist, DIGITS, trials=5, device="cpu")
    (journal,) = Path("results/studies").iterdir()
    journal.write_bytes(journal.read_bytes() + b'{"op_code": 4, "wor')
    resumed = fslbench.tune(Diarist, DIGITS, trials=5, device="cpu")
    assert len(diary()) == 10  # no epoch was trained twice
    assert trials_of(resumed) == trials_of(fslbench.tune(Diarist, DIGITS, trials=5, device="cpu", results_dir="other"))


@pytest.mark.usefixtures("no_workers")
def test_trials_in_rounds_resume_alike_from_the_middle_of_one():
    tune(5, workers=2)
    resumed = trials_of(tune(8, workers=2))
    assert resumed == trials_of(tune(8, workers=2, results_dir="unbroken"))
    assert len({json.dumps(params) for params, _, _ in resumed}) == 8


def test_the_floors_are_medians_between_the_warm_up_and_the_last_epoch():
    curves = [[1, 2, 3, 4, 5, 6], [0, 0, 9, None, 9, 9, 9], [5, 5, 5, 5, 1, 5]]
    assert median_floors(curves) == (None, None, 5, 4.5, 5)


def test_only_when_asked_is_a_trial_pruned_and_then_it_leaves_no_files():
    class Stalls(Diarist):
        name = "stalls"

        def train_epoch(self, epoch):
            if len(diary()) < 4 * 3:  # from the fifth trial on, nothing is learnt
                super().train_epoch(epoch)

    options = {"params": {"epochs": 3}, "space": {"lr": "0.03:0.1"}, "device": "cpu"}
    study = fslbench.tune(Stalls, DIGITS, trials=5, prune=True, **options)
    assert [(trial.status, len(trial.curve)) for trial in study.history] == [("ok", 3)] * 4 + [("pruned", 2)]
    assert len(study.records) == len(list(Path("results").glob("*/quick/stalls/*"))) == 4
    assert "checkpoint.pt" not in files_in()
    assert fslbench.tune(Stalls, DIGITS, trials=6, **options).history[-1].status == "ok"


@pytest.mark.parametrize("storage", [None, "sqlite:///studies.db"])
def test_the_dashboard_opens_a_study_and_a_tuned_run_uses_its_winner(storage, monkeypatch):
    with pytest.raises(UserError, match="make one with `fslbench tune --method fragile --protocol digits-sym20"):
        fslbench.run(Fragile, DIGITS, tuned=True, storage=storage)
    study = tune(3, storage=storage)
    opened = get_storage(Storage(storage, Path("results")).place(study.name))
    shown = opened.get_all_trials(opened.get_study_id_from_name(study.name))
    assert [(trial.params, "ok", trial.value) for trial in shown] == trials_of(study)

    monkeypatch.setattr(provenance, "NUMERICS_VERSION", 0)  # a winner outlives an edit
    record = fslbench.run(Fragile, DIGITS, seed=1, tuned=True, storage=storage)
    assert (record.params, record.split) == (study.params, "test")
    assert (record.tuning.study, record.tuning.trials) == (study.name, 3)
    assert record.tuning.space == Fragile.space | {"lr": Range(0.001, 0.3, log=True), "batch_size": Range(32, 128)}
    assert "tuned in 3 trials" in fslbench.leaderboard()[DIGITS]
    assert tune(1, storage=storage).name != study.name  # but its trials are not mixed with the new code's
    for other in ({"backbone": "conv4"}, {"budget": "paper"}):
        with pytest.raises(UserError, match="no study"):
            fslbench.run(Fragile, DIGITS, tuned=True, storage=storage, **other)


def test_the_study_that_fixed_the_same_parameters_is_preferred_and_one_can_be_named():
    def used(**options):
        return fslbench.run(Fragile, DIGITS, **{"tuned": True, **options}).tuning.study

    plain = fslbench.run(Fragile, DIGITS)
    general, special = tune(1), tune(2, params={"nesterov": False})
    assert used() == general.name
    assert fslbench.run(Fragile, DIGITS).finished == plain.finished  # the preset won, and its run was only labelled
    assert used(params={"nesterov": "false"}) == used(tuned=special.name) == special.name


def test_a_study_of_format_1_opens_whole_and_a_damaged_or_newer_one_is_named():
    shutil.copytree(Path(__file__).with_name("studies"), "results/studies")
    (study,) = Storage(None, Path("results")).studies()
    assert [trial.status for trial in study.history] == ["ok", "ok", "ok", "ok", "pruned", "pruned", "ok"]
    assert (round(study.value, 2), round(study.params["lr"], 3), study.params["epochs"]) == (87.64, 0.09, 4)
    assert [len(trial.curve) for trial in study.history] == [4, 4, 4, 4, 3, 3, 4]
    pictures = fslbench.report(study=True)
    assert list(pictures) == ["history", "importances"]
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in pictures.values())

    (journal,) = Path("results/studies").glob("*.journal")
    for old, new, cause in [('"format": 1', '"format": 99', "newer format 99"), ("{", "", "cannot use the studies in")]:
        journal.write_text(journal.read_text().replace(old, new))
        with pytest.raises(UserError, match=cause):
            fslbench.run("ce", "digits-sym50", tuned=True)


def test_importances_find_the_parameter_that_matters():
    from fslbench.reporting.study_figures import importances

    study = fslbench.tune(Diarist, DIGITS, trials=8, space={"lr": "1e-4:0.1:log", "pause": "0:0.001"}, device="cpu")
    assert importances(study)["lr"] > 0.6
    assert {"curves", "history", "importances"} <= fslbench.report().keys()


def test_the_command_ends_with_one_that_scores_the_winner(cli):
    status, out, _ = cli(f"tune --method ce --protocol {DIGITS} --trials 2 --set epochs=1 --space lr=0.01,0.02")
    assert status == 0
    named = json.loads(cli(out.splitlines()[-1].removeprefix("  fslbench"), "--json")[1])
    newest = json.loads(cli(f"run --method ce --tuned --protocol {DIGITS} --json")[1])
    assert named == newest
    assert (named["split"], named["params"]["epochs"]) == ("test", 1)
    assert cli("report --study")[1].splitlines()[0].endswith("history.png")
