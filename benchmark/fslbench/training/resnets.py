"""torchvision's ResNets, as backbones."""

from torch import Tensor, nn
lazy from huggingface_hub import hf_hub_download
lazy from safetensors.torch import load_file
lazy from torchvision.models import resnet18, resnet34, resnet50

from fslbench.errors import UserError, one_line
from fslbench.training.backbones import Backbone


class ResNet18(Backbone):
    """The ResNet-18 of Lin 2023, with a 3 x 3 stem for images of up to 64 pixels: 11.2 million parameters."""

    name = "resnet18"
    static_steps = True
    width = 512

    def __init__(self, channels: int, size: int) -> None:
        super().__init__(channels, size)
        self.layers = resnet18()
        self.layers.fc = nn.Identity()
        if size <= 64:
            self.layers.conv1, self.layers.maxpool = nn.Conv2d(channels, 64, 3, padding=1, bias=False), nn.Identity()
        elif channels != 3:
            self.layers.conv1 = nn.Conv2d(channels, 64, 7, 2, padding=3, bias=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


class ResNet34(Backbone):
    """The ResNet-34 of ELR, with a 3 x 3 stem for small images: 21.3 million parameters."""

    name = "resnet34"
    static_steps = True
    width = 512

    def __init__(self, channels: int, size: int) -> None:
        super().__init__(channels, size)
        self.layers = resnet34()
        self.layers.conv1 = nn.Conv2d(channels, 64, 3, padding=1, bias=False)
        self.layers.maxpool = self.layers.fc = nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


class PretrainedResNet50(Backbone):
    """ResNet-50 with torchvision's first ImageNet weights: 23.5 million parameters. Downloads 100 MB."""

    name = "resnet50-imagenet"
    static_steps = True
    width = 2048
    pretrained = True
    repository = "timm/resnet50.tv_in1k"  # the same weights as safetensors, so nothing is unpickled

    def __init__(self, channels: int, size: int, fetch: bool = True) -> None:
        super().__init__(channels, size)
        self.layers = resnet50()
        if fetch:
            self._load_hub_weights()
        self.layers.fc = nn.Identity()

    def _load_hub_weights(self) -> None:
        try:
            self.layers.load_state_dict(load_file(hf_hub_download(self.repository, "model.safetensors")))
        except Exception as error:  # the hub's client raises its HTTP library's errors too
            raise UserError(
                f"could not load {self.repository} from Hugging Face ({one_line(error)[:160]}); try again, or set "
                f"HF_HOME to a folder filled by `hf download {self.repository} model.safetensors`"
            ) from error

    @classmethod
    def blank(cls, channels: int, size: int) -> Backbone:
        return cls(channels, size, fetch=False)

    @classmethod
    def side(cls, size: int, frozen: bool) -> int:
        return 224 if frozen else size

    @classmethod
    def prepare(cls) -> None:
        cls(3, 224)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images.expand(-1, 3, -1, -1))
