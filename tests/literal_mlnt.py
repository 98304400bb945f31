"""MLNT's step, transcribed with no regard for speed, for the tests and the speed benchmark."""

import torch
from torch.func import functional_call
from torch.nn.functional import cross_entropy


def neighbour_labels(features, labels):
    changed = labels.clone()
    for sample in torch.randperm(len(labels))[: len(labels) // 2]:
        nearest = (features - features[sample]).norm(dim=1).argsort()[1:11]
        changed[sample] = labels[nearest[torch.randint(10, ())]]
    return changed


def mlnt_gradient(network, t, images, labels, label_sets, eta, weight, second_order=False):
    """Leave the step's gradient in the network's parameters. The inner steps share one forward pass."""
    weights, logits = dict(network.named_parameters()), network(images)
    for changed in label_sets:
        inner = cross_entropy(logits, changed)
        slopes = torch.autograd.grad(inner, list(weights.values()), retain_graph=True, create_graph=second_order)
        stepped = {name: value - eta * slope for (name, value), slope in zip(weights.items(), slopes, strict=True)}
        buffers = {name: buffer.clone() for name, buffer in network.named_buffers()}
        q = functional_call(network, stepped | buffers, (images,)).softmax(1)
        divergence = (t * (t / q).log()).sum(1).mean() / t.shape[1]
        (weight * divergence / len(label_sets)).backward(retain_graph=second_order)
    cross_entropy(logits, labels).backward()
