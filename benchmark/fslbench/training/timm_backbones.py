"""Any pretrained network of the timm library."""

from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor

from fslbench.errors import UserError, one_line, require_extra
from fslbench.training.backbones import Backbone
from fslbench.training.network import mode

PREFIX = "timm:"
AUXILIARY_HEADS = ("aux_head", "AuxLogits")
LEAST_SIDE = 64  # for fine-tuning: most of these networks halve an image five times


class Timm(Backbone):
    model_name: ClassVar[str]
    pretrained = normalises = True
    regime = "fine-tuned"

    def __init__(self, channels: int, size: int, fetch: bool = True) -> None:
        super().__init__(channels, size)
        config = self.config()
        resized = {"img_size": size} if config.fixed_input_size and size != config.input_size[-1] else {}
        try:
            self.model = _timm().create_model(self.model_name, pretrained=fetch, num_classes=0, **resized)
        except Exception as error:  # the hub's client raises its HTTP library's errors too
            raise UserError(
                f"could not load {self.name} ({one_line(error)[:160]}); try again, give its weights with --weights, or "
                "set HF_HOME to a folder that `fslbench prepare` has filled"
            ) from error
        self.width = getattr(self.model, "head_hidden_size", self.model.num_features)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(getattr(config, name)).view(-1, 1, 1), persistent=False)
        if size < config.input_size[-1]:
            self._check_input_size(size)

    def _check_input_size(self, size: int) -> None:
        try:
            with torch.no_grad(), mode(self.model, training=False):
                self.model(torch.zeros(1, 3, size, size))
        except (RuntimeError, AssertionError) as error:
            raise UserError(
                f"{self.name} cannot take images of {size} pixels ({one_line(error)[:120]}); use its native size, with "
                f"--backbone {self.name}@{self.config().input_size[-1]}"
            ) from error

    def adapt_checkpoint(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Drop the classifiers that timm names, and resample a vision transformer's position embedding."""
        classifiers = self.config().classifier or ()
        names = [classifiers] if isinstance(classifiers, str) else classifiers
        prefixes, expected = tuple(f"{name}." for name in (*names, *AUXILIARY_HEADS)), self.model.state_dict()
        state = {key: value for key, value in state.items() if key in expected or not key.startswith(prefixes)}
        saved, model = state.get("pos_embed"), self.model
        if saved is not None and saved.ndim == 3 and "pos_embed" in expected and hasattr(model, "num_prefix_tokens"):
            prefix_count = 0 if getattr(model, "no_embed_class", False) else model.num_prefix_tokens
            with suppress(RuntimeError):  # the checkpoint is another model's, and is refused for its shapes
                state["pos_embed"] = _timm().layers.resample_abs_pos_embed(
                    saved, model.patch_embed.grid_size, num_prefix_tokens=prefix_count
                )
        return state

    def forward(self, images: Tensor) -> Tensor:
        return self.model((images - self.get_buffer("mean")) / self.get_buffer("std"))

    @classmethod
    def config(cls) -> Any:
        timm = _timm()
        try:
            return timm.models.get_pretrained_cfg(cls.model_name, allow_unregistered=False)
        except RuntimeError as error:
            known = {*timm.list_models(), *timm.list_pretrained()}
            close = get_close_matches(cls.model_name, known, n=1)
            fix = f"did you mean {PREFIX + close[0]!r}?" if close else "see timm.list_pretrained()"
            raise UserError(f"timm has no model {cls.model_name!r}; {fix}") from error

    @classmethod
    def side(cls, size: int, frozen: bool) -> int:
        config = cls.config()
        return config.input_size[-1] if frozen or config.fixed_input_size else max(size, LEAST_SIDE)

    @classmethod
    def blank(cls, channels: int, size: int) -> Backbone:
        return cls(channels, size, fetch=False)

    @classmethod
    def prepare(cls) -> None:
        cls(3, cls.side(0, frozen=True))


@cache
def timm_backbone(model_name: str) -> type[Timm]:
    """It does not import timm, which cached features never need."""
    return type("Timm", (Timm,), {"name": PREFIX + model_name, "model_name": model_name, "__module__": __name__})


def _timm() -> Any:
    require_extra("timm", "timm")
    import timm

    return timm
