"""A few classes of the first trial, kept beside the record for the report to draw."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fslbench.protocols.multiclass.exam import Exam
from fslbench.protocols.multiclass.trials import Trials, embedded, hallucinated
from fslbench.protocols.subset import Subset
from fslbench.training.losses import distances

CLASSES, POINTS, PICTURES = 5, 100, 2  # the last two for each class
MAX_SIDE = 128


def showcase(trials: Trials, exam: Exam, base: Subset, names: Sequence[str]) -> dict[str, NDArray[np.generic]]:
    method, queries, groups = trials.method, trials.novel_queries, trials.facts.superclasses
    shown = list(range(len(exam.pool.classes)))
    if groups is not None:  # siblings side by side
        shown.sort(key=groups.tolist().__getitem__)
    shown = shown[:CLASSES]
    shots = trials.shots_of(0)
    seeds = shots.features[shown]
    made, references = hallucinated(method, shots, POINTS)
    made = made[shown, :POINTS]
    members = [(queries.labels == label).nonzero()[:, 0] for label in shown]
    real = [queries.features[rows[:POINTS]] for rows in members]

    kinds = {"real": real, "hallucinated": list(made), "shot": list(seeds[:, :POINTS])}
    parts = [(kind, index, part) for kind, by_class in kinds.items() for index, part in enumerate(by_class)]
    points = torch.cat([part for _, _, part in parts])
    codes = embedded(method, points)
    views = {"features": points, "embedded": codes, "appearance": method.appearance(points)}
    if torch.equal(points, codes):
        del views["embedded"]
    arrays = {f"points_{name}": view.float().cpu().numpy() for name, view in views.items() if view is not None}
    arrays |= {
        "point_kinds": np.array([kind for kind, _, part in parts for _ in range(len(part))]),
        "point_classes": np.array([index for _, index, part in parts for _ in range(len(part))]),
        "classes": np.array([names[exam.pool.classes[label]] for label in shown]),
        "shot_rows": trials.shots.cpu().numpy(),
    }
    if made.shape[1] < PICTURES:
        return arrays

    made = made[:, :PICTURES]
    within = [rows[distances(own, queries.features[rows]).argmin(1)] for own, rows in zip(made, members, strict=True)]
    anywhere = distances(made.flatten(0, 1), torch.cat([queries.features, trials.base_queries.features])).argmin(1)
    arrays["images_shot"] = _pictures(exam.pool, trials.shots[0, shown, 0].repeat_interleave(PICTURES))
    if references is not None:
        arrays["images_reference"] = _pictures(base, references[shown, :PICTURES].flatten())
    arrays["images_nearest_in_class"] = _pictures(exam.novel, torch.cat(within))
    arrays["images_nearest"] = np.concatenate(
        [
            _pictures(exam.novel, row) if row < len(exam.novel) else _pictures(exam.base, row - len(exam.novel))
            for row in anywhere[:, None]
        ]
    )
    return arrays


def _pictures(subset: Subset, rows: Tensor) -> NDArray[np.uint8]:
    pixels = subset.images.pixels(rows)
    step = -(-pixels.shape[1] // MAX_SIDE)
    return pixels[:, ::step, ::step]
