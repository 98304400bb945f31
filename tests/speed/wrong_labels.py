"""Finds the wrong labels of cifar10n-worst on frozen features, with our methods and with cleanlab.

    pip install cleanlab; python tests/speed/wrong_labels.py [METHOD ...]

Both sides get the same features of the same training images. cleanlab gets out-of-sample probabilities from five folds
of logistic regression, whose penalty is chosen on the validation images that our methods stop on. It needs
FSLBENCH_DATA.
"""

import sys
import tempfile
import time

import torch
from cleanlab.classification import CleanLearning
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from tabulate import tabulate

import fslbench
from fslbench.experiments.request import Request

PROTOCOL, BACKBONE = "cifar10n-worst", {"backbone": "timm:resnet18.a1_in1k@112", "frozen": True}
METHODS = ["ce", "gce", "elr", "dividemix"]
PENALTIES = [0.003, 0.01, 0.03, 0.1, 0.3, 1]


def with_cleanlab(examiner):
    train, validation, test = (
        (torch.cat(list(examiner.served[name].in_order())).numpy(), part.labels)
        for name, part in examiner.parts.items()
    )
    right = examiner.observed == examiner.true_labels
    chosen = max(PENALTIES, key=lambda c: LogisticRegression(C=c, max_iter=1000).fit(*train).score(*validation))
    for penalty in dict.fromkeys([chosen, 1]):
        began, model = time.perf_counter(), LogisticRegression(C=penalty, max_iter=1000)
        probabilities = cross_val_predict(model, *train, cv=5, method="predict_proba")
        aucs = [
            roc_auc_score(right, get_label_quality_scores(train[1], probabilities, method=method))
            for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
        ]
        cleaned = CleanLearning(model, seed=0, find_label_issues_kwargs={"n_jobs": 1})
        accuracy = 100 * cleaned.fit(*train, pred_probs=probabilities).score(*test)
        yield f"cleanlab, C={penalty}, its best score", max(aucs), None, accuracy, time.perf_counter() - began


def main():
    run = Request.make("ce", PROTOCOL, **BACKBONE).checked()
    began, examiner = time.perf_counter(), run.protocol.examiner(run.setting)
    with run.setting.runtime.active():
        examiner.load()
    print(f"features, computed or from the cache: {time.perf_counter() - began:.0f} s")
    rows = list(with_cleanlab(examiner))
    with tempfile.TemporaryDirectory() as scratch:
        for method in sys.argv[1:] or METHODS:
            record = fslbench.run(method, PROTOCOL, results_dir=scratch, progress=False, **BACKBONE)
            figures = map(record.metrics.get, ("suspects_auc", "trust_auc", "accuracy_early_stopped"))
            rows.append((method, *figures, record.seconds))
    header = ["", "AUC", "AUC of the method's own trust", "accuracy", "seconds"]
    print(tabulate(rows, header, floatfmt=["", ".4f", ".4f", ".2f", ".1f"]))


if __name__ == "__main__":
    main()
