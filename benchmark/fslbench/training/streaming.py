"""Images that do not fit in memory."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from fslbench.datasets.image_files import ImageFiles
from fslbench.training.batches import Images

# Batches decoded ahead. On a CPU the network has every core, and decoding beside it stalls its threads.
PREFETCH = {"cpu": 0, "cuda": 3, "mps": 0}


class StreamedImages(Images):
    """Decoded anew for every pass, a batch at a time, so that memory does not grow with their number."""

    def __init__(
        self,
        files: ImageFiles,
        size: int,
        mean: Sequence[float],
        std: Sequence[float],
        device: torch.device,
        margin: int = 0,
    ) -> None:
        self._files, self._side = files, size + 2 * margin
        super().__init__((len(files), self._side, self._side, 3), margin, mean, std, device)

    def _fetch(self, groups: Sequence[Tensor]) -> Iterator[Tensor]:
        rows = [group.cpu().numpy() for group in groups]  # all now: later, each would wait for the device
        decoded = self._files.stream(rows, self._side, PREFETCH[self.device.type])
        return (torch.from_numpy(pixels).to(self.device) for pixels in decoded)
