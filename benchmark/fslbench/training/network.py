"""A backbone with a linear head, which hides precision, memory layout and compilation from methods."""

import logging
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import torch
from torch import Tensor, nn
lazy from torch._dynamo import config as dynamo_config
lazy from torch._dynamo.exc import TorchDynamoException
lazy from torch._functorch import config as autograd_config

from fslbench.errors import one_line
from fslbench.training.backbones import Backbone
from fslbench.training.batch_norm import BatchNormBy, on_pixel_rows
from fslbench.training.runtime import Runtime

log = logging.getLogger(__name__)
MAX_COMPILED_VARIANTS = 8  # per network; bounds the compile time of a method whose batch size keeps changing
RECOMPILE_LIMIT = 128  # per process, which may train many networks


class Network(nn.Module):
    """Takes normalised images and returns float32 logits, whatever precision its body runs in."""

    def __init__(self, body: Backbone, classes: int, runtime: Runtime, planned_images: int = 0) -> None:
        super().__init__()
        self.body, self.runtime = body, runtime
        self.head: nn.Module = nn.Linear(body.width, classes) if classes else nn.Identity()
        self.to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.compiles = runtime.should_compile(sum(p.numel() for p in self.parameters()), planned_images)
        self._compiled_variants: set[Hashable] = set()

    def forward(self, images: Tensor, eager: bool = False) -> Tensor:
        return self.head(self.features(images, eager))

    def features(self, images: Tensor, eager: bool = False) -> Tensor:
        """Return the pooled features of `images`. `eager` skips compilation, as a second derivative requires."""
        learns = self.training and torch.is_grad_enabled()
        norm = BatchNormBy(on_pixel_rows) if learns and eager and images.is_cpu else nullcontext()
        with self.runtime.autocast(), norm:
            if self.compiles and not eager and self._register_variant(images):
                return self._run_compiled(images).float()
            return self.body(images).float()

    def _register_variant(self, images: Tensor) -> bool:
        """Return whether to use compiled code for the shape of `images`, in the current modes."""
        variant = images.shape, self.body.training, torch.is_grad_enabled(), self.runtime.dtype
        if self.runtime.tunes_new_shapes and len(self._compiled_variants) < MAX_COMPILED_VARIANTS:
            self._compiled_variants.add(variant)
        return variant in self._compiled_variants

    def _run_compiled(self, images: Tensor) -> Tensor:
        # A virtual step runs several backward passes through one forward pass, which donated buffers forbid. Those
        # passes read the setting too, so it is not restored.
        autograd_config.donated_buffer = False
        try:
            with dynamo_config.patch(recompile_limit=RECOMPILE_LIMIT):
                features = _compiled_call()(self.body, images)
        except (TorchDynamoException, NotImplementedError) as error:  # most often, no C++ compiler
            log.warning("training without compilation: %s", one_line(error)[:200])
            self.compiles = False
            return self.body(images)
        self.runtime.compiled = True
        return features


@cache
def _compiled_call() -> Callable[[nn.Module, Tensor], Tensor]:
    """One function for all bodies, so that two networks of a kind compile once."""
    return torch.compile(lambda body, images: body(images), dynamic=False)


@contextmanager
def mode(*modules: nn.Module, training: bool) -> Iterator[None]:
    """Put modules in training or evaluation mode for a while."""
    before = [(part, part.training) for module in modules for part in module.modules()]
    for module in modules:
        module.train(training)
    try:
        yield
    finally:
        for part, was_training in before:
            part.training = was_training
