import json
import sys

import numpy as np
import pytest
from scipy.stats import ttest_rel

import fslbench
from fslbench import UserError
from fslbench.records import Hits, Tally, Tuning
from helpers import ROOT, execute

COMMITTED = ROOT / "leaderboards" / "records"


def hits(*bits):
    return {"accuracy": Hits.pack(np.array(bits, bool))}


def test_seeds_are_paired_and_what_is_left_out_is_named(add):
    for seed, (ours, theirs) in enumerate([(61, 60), (72, 70), (83, 80)]):
        add(ours, method="new", seed=seed)
        add(theirs, seed=seed)
    add(0, method="new", seed=3, status="failed")
    add(10, seed=3)
    found = fslbench.compare("NEW", "ce")
    assert (found.seeds, found.mean_a, found.mean_b, found.difference) == ([0, 1, 2], 72, 70, 2)
    over_seeds = found.intervals[0]  # 4.3027 * 1 / sqrt(3) = 2.484
    assert (over_seeds.over, over_seeds.low, over_seeds.high) == (
        "seeds",
        *(pytest.approx(x, abs=1e-3) for x in (-0.484, 4.484)),
    )
    assert "new failed on the seeds [3]" in found.notes[0] and "seeds [3] of ce have no partner" in found.notes[1]


def test_an_image_counts_once_however_many_seeds_scored_it(add):
    for seed in (0, 1):
        add(75, method="new", seed=seed, outcomes=hits(1, 1, 1, 0))
        add(25 + 25 * seed, seed=seed, outcomes=hits(1, seed, 0, 0))
    over_images = fslbench.compare("new", "ce").intervals[1]
    assert (over_images.over, over_images.count) == ("images", 4)
    expected = ttest_rel([100, 100, 100, 0], [100, 50, 0, 0]).confidence_interval()
    assert (over_images.low, over_images.high) == pytest.approx(expected)


def test_one_seed_is_paired_by_episodes_and_says_what_that_leaves_out(add, cli):
    facts = {"episodes": 3, "drawn_episodes": "a"}
    add(50, method="new", facts=facts, outcomes={"accuracy": Tally(count=10, hits=[2, 5, 8])})
    add(30, facts=facts, outcomes={"accuracy": Tally(count=10, hits=[1, 3, 5])})
    out = cli("compare new ce")[1]
    assert "Over 3 paired episodes, the 95% interval is -4.84 to +44.84, which includes zero" in out
    assert "does not cover retraining" in out and "one seed cannot show" in out
    assert json.loads(cli("compare new ce --json")[1])["difference"] == 20
    add(30, method="other", facts={"episodes": 3, "drawn_episodes": "b"})
    with pytest.raises(UserError, match="different draws"):
        fslbench.compare("new", "other")


def test_a_side_is_a_preset_a_variant_a_setting_or_a_winner(add, template):
    def changed(accuracy, lr, **fields):
        add(accuracy, params=template.params | {"lr": lr}, overrides={"lr": lr}, **fields)

    add(10)
    changed(20, 0.5, variant="fast")
    changed(30, 0.001)
    changed(40, 0.07, tuning=Tuning(study="s", space={}, trials=9))
    assert [fslbench.compare(side, "ce").mean_a for side in ("fast", "ce lr = 1e-3", "ce tuned")] == [20, 30, 40]
    assert fslbench.compare("ce tuned", "ce").notes == ["ce was tuned in 9 trials"]
    for side, cause in [("fst", "did you mean 'fast'"), ("ce lr=2", "no record fits"), ("ce", "the same runs")]:
        with pytest.raises(UserError, match=cause):
            fslbench.compare(side, "ce")
    changed(1, 0.1, method="gce")
    changed(2, 0.2, method="gce")
    with pytest.raises(UserError, match=r"name one: 'gce lr=0\.1', 'gce lr=0\.2'"):
        fslbench.compare("gce", "ce")


@pytest.mark.parametrize(("field", "cause"), [("budget", "share no"), ("data", "share no"), ("seed", "on the same")])
def test_unlike_runs_are_not_compared(add, field, cause):
    add(10)
    add(20, method="new", **{field: 5 if field == "seed" else "other"})
    with pytest.raises(UserError, match=cause):
        fslbench.compare("new", "ce")


def test_committed_records_compare_without_torch():
    with pytest.raises(UserError, match="choose with --protocol"):
        fslbench.compare("fdhnet", "baseline", results_dir=COMMITTED)
    call = f"fslbench.compare('fdhnet', 'baseline', 'cifar100-multiclass-1shot', results_dir={str(COMMITTED)!r})"
    shown = "[(i.over, i.count) for i in found.intervals], 'torch' in sys.modules"
    done = execute([sys.executable, "-c", f"import sys, fslbench; found = {call}; print({shown})"])
    assert done.stdout == "[('seeds', 3), ('trials', 300)] False\n"
