import io
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from fslbench.training.state import capture, restore, weights


def holder(value):
    scores = nn.Parameter(torch.full((2,), float(value)))
    return SimpleNamespace(
        networks=[nn.Linear(2, 2), nn.Linear(2, 2)],
        scores=scores,
        adam=torch.optim.Adam([scores]),
        history={"kept": [torch.arange(value)], "array": np.full(2, value), "mean": np.float64(value)},
        count=value,
        _derived=value,
    )


def test_everything_public_survives_a_file():
    source, target, file = holder(3), holder(0), io.BytesIO()
    source.scores.sum().backward()
    source.adam.step()
    source.networks[1].eval()
    source.added_later = (1, None)
    torch.save(capture(source), file)
    file.seek(0)
    restore(target, torch.load(file, weights_only=True))

    assert torch.equal(target.networks[1].weight, source.networks[1].weight)
    assert [network.training for network in target.networks] == [True, False]
    assert torch.equal(target.scores, source.scores)
    assert target.adam.state[target.scores]["step"] == 1
    assert target.history["kept"][0].tolist() == [0, 1, 2]
    assert target.history["array"].tolist() == [3, 3]
    assert (target.history["mean"], target.count, target.added_later, target._derived) == (3, 3, (1, None), 0)
    assert list(weights(capture(source))) == ["networks.0", "networks.1"]


def test_what_cannot_be_saved_is_named_rather_than_dropped():
    with pytest.raises(TypeError, match="'seen' holds a set"):
        capture(SimpleNamespace(seen=set()))
