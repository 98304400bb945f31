"""Times the stacked multi-class trials against a loop that trains one classifier at a time, and compares their figures.

    python tests/speed/trials.py [CASE ...]

Both sides hallucinate with `residual-transfer` from the same shots, then train and score; the loop draws its own first
weights and batches. The CIFAR-100 cases need the data, and train the extractors if they are not cached. `wide` has
made-up features in the shape of CUB at the `paper` budget.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import torch
from turns import print_row

from fslbench.protocols.multiclass.classifier import ClassifierRecipe, base_share
from fslbench.protocols.multiclass.task import ClassFacts
from fslbench.protocols.multiclass.trials import Labelled, Trials, augmented, draw_shots
from fslbench.training.runtime import Runtime

sys.path.insert(0, str(Path(__file__).parents[1]))
import literal_trials
from few_shot import on_task, prepared, toy_task

LR = 1e-4
CASES = ("cifar100-multiclass-1shot", "cifar100-semantic-1shot", "wide")


def real(name):
    examiner, method = prepared("residual-transfer", name)
    return examiner.trials(method, examiner.world.final)


def wide():
    torch.manual_seed(0)
    centres = torch.randn(150, 512)

    def drawn(classes, size):
        labels = torch.arange(len(classes)).repeat(size)
        return Labelled((classes[labels] + 2.5 * torch.randn(len(labels), 512)).relu(), labels)

    base, pool = drawn(centres[:100], 45), drawn(centres[100:], 48)
    method = on_task("residual-transfer", toy_task(base.features, base.labels))
    shots, queries = draw_shots(pool.labels, 1, 100), (drawn(centres[:100], 12), drawn(centres[100:], 12))
    recipe, dtype = ClassifierRecipe(0, 1000, 0), Runtime.choose("cpu").dtype
    return Trials(method, base, pool.features, shots, ClassFacts(None, None), *queries, 200, recipe, dtype, ())


def loop(trials):
    base, recipe, figures = trials.base, trials.recipe, {"top5_novel": [], "top1_base": []}
    classes = int(base.labels.max()) + 1
    for trial in range(len(trials.shots)):
        novel = augmented(trials.method, trials.shots_of(trial), trials.features_per_class)
        network = literal_trials.classifier(novel.shape[2], classes + len(novel), recipe.hidden_layers)
        counts = len(base.labels), len(novel) * novel.shape[1], base_share(classes, len(novel))
        batches = literal_trials.own_batches(recipe.steps, *counts)
        literal_trials.train(network, base.features, base.labels, novel, LR, recipe.weight_decay, batches)
        with torch.no_grad():
            novel_queries, base_queries = trials.novel_queries, trials.base_queries
            figures["top5_novel"].append(
                literal_trials.top(network(novel_queries.features), classes + novel_queries.labels, 5)
            )
            figures["top1_base"].append(literal_trials.top(network(base_queries.features), base_queries.labels, 1))
    return figures


@torch.no_grad()
def stacked(trials):
    (outcomes,) = trials.run([LR])
    return {name: outcomes[name].percentages().tolist() for name in ("top5_novel", "top1_base")}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES), default=CASES)
    print_row("case", "trials", "side", "seconds", "ratio", "top5_novel", "top1_base")
    for case in parser.parse_args().cases:
        trials, seconds = wide() if case == "wide" else real(case), {}
        for side in (loop, stacked):
            with Runtime.choose("cpu").active():
                began = time.perf_counter()
                figures = side(trials).values()
                seconds[side] = time.perf_counter() - began
            means = [f"{statistics.fmean(v):.2f} ± {1.96 * statistics.stdev(v) / len(v) ** 0.5:.2f}" for v in figures]
            print_row(case, len(trials.shots), side.__name__, seconds[side], seconds[loop] / seconds[side], *means)


if __name__ == "__main__":
    main()
