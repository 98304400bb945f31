import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fslbench
from fslbench import NoisyLabelMethod, UserError
from fslbench.reporting import figures

ORACLE = {"epochs": 2, "matrix": "oracle"}


def test_the_newest_run_that_fits_is_drawn(cli):
    fslbench.run("f-correction", "digits-asym40", params=ORACLE)
    fslbench.run("ce", "digits-asym40", params={"epochs": 1})
    assert [path.parts[3] for path in fslbench.report().values()] == ["ce", "ce"]
    status, out, _ = cli("report --method F-Correction --out pictures --json")
    drawn = [json.loads(line) for line in out.splitlines()]
    assert (status, [row["name"] for row in drawn]) == (0, ["curves", "transition", "trust", "suspects"])
    assert all(np.asarray(Image.open(row["path"])).std() > 10 for row in drawn)


def test_figures_hold_the_runs_numbers():
    record = fslbench.run("f-correction", "digits-asym40", params=ORACLE)
    validation, test, _ = figures.curves(record).axes[0].lines
    assert [list(line.get_ydata()) for line in (validation, test)] == [record.curves[name] for name in figures.SCORES]
    arrays = {
        "trust": np.array([0.1, 0.9, 0.9]),
        "observed_labels": np.array([0, 1, 1]),
        "true_labels": np.array([1, 1, 1]),
        "transition": np.array([[0.7, 0.3], [0, 1]]),
        "true_transition": np.eye(2),
    }
    right, wrong = (bars.datavalues.tolist() for bars in figures.trust(arrays, 1).axes[0].containers)
    assert (right, wrong) == ([0] * 49 + [2], [1] + [0] * 49)
    shown = {axes.get_title(): axes.images[0].get_array().tolist() for axes in figures.transition(arrays).axes[:2]}
    assert shown == {"estimated": [[0.7, 0.3], [0, 1]], "true": [[1, 0], [0, 1]]}


def test_unknown_truth_and_equal_scores_can_be_drawn():
    arrays = {"trust": np.full(5, 0.5), "transition": np.eye(100)}
    assert figures.trust(arrays, None).axes[0].containers[0].datavalues.sum() == 5
    assert figures.transition(arrays).axes[0].get_title() == "estimated"


def test_names_stay_text_and_a_record_alone_gives_its_curves():
    class Odd(NoisyLabelMethod):
        name = r"$\nosuch{$"

        def train_epoch(self, epoch):
            self.log(**{r"$\frac$": epoch or float("inf")})

    fslbench.run(Odd, "digits-sym50", params={"epochs": 2})
    (arrays,) = Path("results").rglob("*.npz")
    arrays.write_bytes(arrays.read_bytes()[:300])
    with pytest.raises(UserError, match=r"predictions\.npz is damaged"):
        fslbench.report()
    arrays.unlink()
    arrays.with_name("suspects.png").unlink()
    assert fslbench.report(arrays.with_name("record.json")) == {"curves": arrays.with_name("curves.png")}
