"""A trained method as a classifier that needs neither the method nor its data."""

import logging
from collections.abc import Sequence
from typing import Literal

import torch
from safetensors.torch import save
from torch import Tensor, nn

from fslbench.datasets.image_files import ImageFiles
from fslbench.protocols.noisy_labels.method import NoisyLabelMethod
from fslbench.protocols.serving import Loader, Source
from fslbench.records import Frozen
from fslbench.training import state
from fslbench.training.adapted import weights_of
from fslbench.training.network import Network

log = logging.getLogger(__name__)
METADATA_KEY = "fslbench"
Blend = Literal["mean", "sum", "probabilities"]
BLENDS: tuple[Blend, ...] = ("mean", "sum", "probabilities")


class Blueprint(Frozen):
    """What a classifier's file says beside its weights."""

    format: Literal[1] = 1
    classes: list[str]
    backbone: str
    weights: str | None
    """Where a frozen backbone's lay."""
    networks: int
    blend: Blend
    """The mean or the sum of the networks' logits, or the mean of their probabilities."""
    channels: int
    size: int
    margin: int
    mean: list[float]
    std: list[float]


def blended(logits: Tensor, blend: Blend) -> Tensor:
    """Class probabilities, from logits shaped (networks, images, classes)."""
    if blend == "probabilities":
        return logits.softmax(-1).mean(0)
    return (logits.mean(0) if blend == "mean" else logits.sum(0)).softmax(-1)


def exported(
    method: NoisyLabelMethod, sample: Tensor, classes: Sequence[str], loader: Loader, source: Source
) -> bytes | None:
    """None unless `predict` is seen to be a blend of plain networks."""
    networks, scores = _networks_called(method, sample)
    plain = all(type(n.head) is nn.Linear and n.head.out_features == len(classes) for n in networks)
    logits = torch.stack([network(sample) for network in networks]) if networks and plain else None
    fitting = (
        blend
        for blend in BLENDS
        for theirs in (scores.softmax(-1), scores)
        if logits is not None and torch.allclose(blended(logits, blend), theirs, atol=1e-5)
    )
    if not (blend := next(fitting, None)):
        log.info("no classifier is saved, since predict() is no mean or sum of networks; weights.pt has the modules")
        return None
    size, margin, channels = (
        (*loader.file_shape, 3) if isinstance(source, ImageFiles) else (source.shape[2], 0, source.shape[3])
    )
    weights = weights_of(loader.extractor) if loader.extractor else None
    blueprint = Blueprint(
        classes=list(classes),
        backbone=loader.setting.backbone.name,
        weights=str(weights) if weights else None,
        networks=len(networks),
        blend=blend,
        channels=channels,
        size=size,
        margin=margin,
        mean=list(loader.statistics[0]),
        std=list(loader.statistics[1]),
    )
    tensors = nn.ModuleList(networks).state_dict()
    return save(
        {key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in tensors.items()},
        {METADATA_KEY: blueprint.model_dump_json()},
    )


def _networks_called(method: NoisyLabelMethod, sample: Tensor) -> tuple[list[Network], Tensor]:
    called: dict[Network, None] = {}
    owned = state.modules([vars(method), *map(vars, method.earlier.values())])
    hooks = [
        part.register_forward_hook(lambda network, *_: called.setdefault(network))
        for module in owned
        for part in module.modules()
        if isinstance(part, Network)
    ]
    try:
        scores = method.predict(sample.clone()).float()
    finally:
        for hook in hooks:
            hook.remove()
    return list(called), scores
