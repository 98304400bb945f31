"""Fetches and checks a protocol's data, and learns from it what planning needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fslbench.datasets.memory import Memory, remembering
from fslbench.errors import UserError
from fslbench.experiments.lookup import ProtocolLike, backbone_for, find_protocol
from fslbench.files import PathLike, data_folder
from fslbench.protocols.base import Examiner, Protocol, Setting
from fslbench.reporting.commands import names
from fslbench.training.runtime import Runtime


@dataclass(frozen=True)
class Survey:
    data: str
    training_data: str
    """At seed 0. Two protocols that agree on it agree at every seed."""
    shares_training: bool
    trains_helpers: bool


class Surveyor:
    """Loads each protocol's data once, on the CPU."""

    def __init__(self, memory: Memory | None = None) -> None:
        self._surveys: dict[tuple[object, ...], Survey] = {}
        self._memory = {} if memory is None else memory

    def __call__(self, protocol: Protocol, setting: Setting) -> Survey:
        key = (protocol.name, setting.budget, setting.split, setting.data_folder)
        if key not in self._surveys:
            with remembering(self._memory):
                examiner = protocol.examiner(replace(setting, seed=0, runtime=Runtime.choose("cpu")))
            helpers = type(examiner).prepare is not Examiner.prepare
            self._surveys[key] = Survey(examiner.data, examiner.training_data, examiner.shares_training, helpers)
        return self._surveys[key]


def prepare(
    protocols: ProtocolLike | Sequence[ProtocolLike],
    *,
    budget: str = "quick",
    backbone: str | None = None,
    weights: PathLike | None = None,
    frozen: bool = False,
    data_dir: PathLike | None = None,
) -> dict[str, str]:
    """Fetch and check the data and weights that runs on these protocols need. Returns each one's data fingerprint."""
    if not (found := list(map(find_protocol, names(protocols)))):
        raise UserError("there is nothing to prepare; name protocols with --protocol")
    surveyor, fingerprints = Surveyor(), {}
    for protocol in found:
        network = backbone_for(protocol, budget, backbone, weights, frozen)
        setting = Setting(budget, network, 0, "test", Runtime.choose("cpu"), data_folder(data_dir))
        fingerprints[protocol.name] = surveyor(protocol, setting).data
        network.prepare()
    return fingerprints
