"""The datasets, protocols, backbones and observers of the harness, registered as any plugin's would be."""

from fslbench.datasets.awa import Awa
from fslbench.datasets.cifar import Cifar10, Cifar100
from fslbench.datasets.cub import Cub
from fslbench.datasets.digits import Digits
from fslbench.datasets.flowers import Flowers
from fslbench.datasets.glyphs import Glyphs
from fslbench.datasets.mini_imagenet import MiniImageNet
from fslbench.datasets.omniglot import Omniglot
from fslbench.datasets.tiered_imagenet import TieredImageNet
from fslbench.experiments.tensorboard import TensorBoard
from fslbench.hooks import hookimpl
from fslbench.protocols.episodic.protocol import EpisodicProtocol
from fslbench.protocols.multiclass.protocol import SemanticHalves, SharedBase
from fslbench.protocols.noisy_labels.real import HumanNoise, WebNoise
from fslbench.protocols.noisy_labels.synthetic import SyntheticNoise
from fslbench.training.backbones import Compact, PreAct18, PreAct32, ResNet9, Vgg16
from fslbench.training.few_shot_backbones import Conv4, ResNet12
from fslbench.training.resnets import PretrainedResNet50, ResNet18, ResNet34


@hookimpl
def fslbench_datasets() -> list[type]:
    return [Cifar10, Cifar100, Digits, Glyphs, Cub, Flowers, MiniImageNet, TieredImageNet, Omniglot, Awa]


@hookimpl
def fslbench_protocols() -> list[type]:
    return [SyntheticNoise, HumanNoise, WebNoise, SharedBase, SemanticHalves, EpisodicProtocol]


@hookimpl
def fslbench_backbones() -> list[type]:
    return [Compact, ResNet9, PreAct18, PreAct32, ResNet18, ResNet34, PretrainedResNet50, Vgg16, Conv4, ResNet12]


@hookimpl
def fslbench_observers() -> list[type]:
    return [TensorBoard]
