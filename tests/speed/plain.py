"""The baselines: float32, a DataLoader and per-image transforms, as research code is usually written."""

import copy

import torch
from PIL import Image
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from fslbench.datasets.cifar import Cifar10
from fslbench.registry import installed
from literal_dividemix import co_training_loss
from literal_mlnt import mlnt_gradient, neighbour_labels
from literal_slssl import e_step_gradient, m_step_gradient


class Pictures(Dataset):
    def __init__(self, data, views):
        self.data, self.views = data, views
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(32, padding=4),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(Cifar10.mean, Cifar10.std),
            ]
        )

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        picture = Image.fromarray(self.data.images[index])
        return *(self.transform(picture) for _ in range(self.views)), self.data.labels[index], index


def steps(case, data, device):
    """Take one step of the case's work each time that it is advanced."""
    torch.backends.cudnn.benchmark = True
    body = installed().backbone(case.backbone)(3, 32)
    network = nn.Sequential(body, nn.Linear(body.width, 10)).to(device)
    teacher, frozen = copy.deepcopy(network), copy.deepcopy(network).eval()
    optimiser = torch.optim.SGD(network.parameters(), lr=0.02, momentum=0.9, weight_decay=5e-4)
    scores = torch.zeros(len(data), device=device, requires_grad=True)
    score_optimiser = torch.optim.SGD([scores], lr=0.2, momentum=0.9, weight_decay=1e-4)
    workers = 0 if device == "cpu" else 4  # on a CPU, workers would only take cores from the network
    pictures = Pictures(data, views=2 if case.work == "dividemix" else 1)
    loader = DataLoader(pictures, case.batch_size, shuffle=True, num_workers=workers, pin_memory=workers > 0)
    unlabelled = iter(loader) if case.work == "dividemix" else None
    for batch in loader:
        images, *more, labels, indices = (tensor.to(device) for tensor in batch)
        pairs = [torch.randperm(10)[:2].tolist() for _ in range(case.corruptions)]
        optimiser.zero_grad()
        if case.work in ("e-step", "mlnt"):
            with torch.no_grad():
                for average, weight in zip(teacher.parameters(), network.parameters(), strict=True):
                    average.mul_(0.999).add_(weight, alpha=0.001)
        if case.work == "ce":
            cross_entropy(network(images), labels).backward()
            optimiser.step()
        elif case.work == "dividemix":
            others, clean = [view.to(device) for view in next(unlabelled)[:2]], torch.rand(len(labels), device=device)
            co_training_loss(network, frozen, (images, *more), labels, clean, others, 4, 25).backward()
            optimiser.step()
        elif case.work == "mlnt":
            with torch.no_grad():
                t, features = teacher(images).softmax(1), frozen[0](images)
            label_sets = [neighbour_labels(features, labels) for _ in range(case.corruptions)]
            mlnt_gradient(network, t, images, labels, label_sets, 0.2, 0.4)
            optimiser.step()
        elif case.work == "e-step":
            e_step_gradient(network, teacher, images, labels, pairs, torch.eye(10, device=device), 0.1, 0.4)
            optimiser.step()
        else:
            scores.grad = torch.zeros_like(scores)
            scores.grad[indices] = m_step_gradient(network, images, labels, scores.detach()[indices], pairs, 1e-3)[1]
            score_optimiser.step()
        yield
