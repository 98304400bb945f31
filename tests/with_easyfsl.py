"""easyfsl, used as its own documentation shows: the outside check on ProtoNet, and the baseline for speed."""

from unittest.mock import patch

from easyfsl.samplers import TaskSampler
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, Sampler
from torchvision import transforms

from fslbench.datasets.cifar import Cifar100


def plain_conv4(channels=3):
    blocks = (
        (nn.Conv2d(inputs, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.ReLU(inplace=True), nn.MaxPool2d(2))
        for inputs in (channels, 64, 64, 64)
    )
    return nn.Sequential(*(layer for block in blocks for layer in block), nn.Flatten())


class Pictures(Dataset):
    def __init__(self, data, training):
        side = data.images.shape[1]
        shifts = [transforms.RandomCrop(side, side // 16), transforms.RandomHorizontalFlip()] if training else []
        self.data = data
        self.transform = transforms.Compose(
            [*shifts, transforms.ToTensor(), transforms.Normalize(Cifar100.mean, Cifar100.std)]
        )

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.data.images[index])), int(self.data.labels[index])

    def get_labels(self):
        return self.data.labels.tolist()


def episode_loader(dataset, sampling, count, workers=0):
    with patch.object(Sampler, "__init__", lambda self, data_source: None):  # torch no longer takes that argument
        sampler = TaskSampler(dataset, sampling.ways, sampling.shots, sampling.queries, count)
    return DataLoader(
        dataset,
        batch_sampler=sampler,
        collate_fn=sampler.episodic_collate_fn,
        num_workers=workers,
        pin_memory=workers > 0,
        persistent_workers=workers > 0,
    )
