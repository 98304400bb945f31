"""What a method is given in every family."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch

from fslbench.errors import UserError
from fslbench.protocols.base import Setting
from fslbench.streams import derive_seed


class Task:
    supports_replay = True
    """Whether a static step can read the task's data without host work."""

    def __init__(self, setting: Setting, oracles: Mapping[str, Any]) -> None:
        self.runtime, self.device = setting.runtime, setting.runtime.device
        self._setting, self._oracles = setting, oracles
        self.begin_epoch(-1)

    def begin_epoch(self, epoch: int) -> None:
        """Called by the runner. Streams restart from the epoch's number, so a resumed run draws the same."""
        self._epoch = epoch
        self._draws: Counter[str] = Counter()

    def next_seed(self, purpose: str) -> int:
        """The next seed for `purpose`, whatever was drawn for other purposes and whichever method asks."""
        self._draws[purpose] += 1
        return derive_seed(self._setting.seed, purpose, self._epoch, self._draws[purpose])

    def generator(self, purpose: str) -> torch.Generator:
        return torch.Generator().manual_seed(self.next_seed(purpose))

    def oracle(self, name: str) -> Any:
        """A hidden fact that the method has declared in its `oracles`."""
        if name not in self._oracles:
            raise UserError(f"the method asks for the oracle {name!r} without declaring it; add it to its `oracles`")
        return self._oracles[name]
