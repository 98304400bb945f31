"""SLSSL's equations, transcribed one by one with no regard for speed.

The tests check the plugin against these, and the speed benchmark times it against them.
"""

import torch
from torch.func import functional_call
from torch.nn.functional import cross_entropy


def with_weights(network, weights, images):
    return functional_call(network, {**weights, **{k: b.clone() for k, b in network.named_buffers()}}, (images,))


def stepped(network, loss, step_size, second_order):
    weights = dict(network.named_parameters())
    gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=second_order)
    return {name: weight - step_size * g for (name, weight), g in zip(weights.items(), gradients, strict=True)}


def relabelled(labels, i, j):
    labels = labels.clone()
    labels[labels == i] = j
    return labels


def e_step_gradient(network, teacher, images, labels, pairs, transition, eta, weight, second_order=False):
    """Leave the E-step's gradient in the network's parameters, and return each pair's K."""
    with torch.no_grad():
        t = teacher(images).softmax(1)
    divergences = []
    for i, j in pairs:
        inner = cross_entropy(with_weights(network, {}, images), relabelled(labels, i, j))
        q = with_weights(network, stepped(network, inner, eta, second_order), images).softmax(1)
        terms = t * (t / q).log()
        others = [c for c in range(t.shape[1]) if c not in (i, j)]
        (weight * terms[:, others].sum(1).mean() / len(pairs)).backward()
        divergences.append(terms.sum(1).mean().item())
    corrected = network(images).softmax(1) @ transition
    (-corrected[torch.arange(len(labels)), labels].log().mean()).backward()
    return divergences


def m_step_gradient(network, images, labels, scores, pairs, eta, k=100, form="difference", statistics="running"):
    """The M-step's loss, and its gradient in the scores by a double backward pass."""
    network.train(statistics == "batch")
    with torch.no_grad():
        p = with_weights(network, {}, images).softmax(1)
    scores = scores.clone().requires_grad_()
    values, gradients = [], []
    for version in [labels, *(relabelled(labels, i, j) for i, j in pairs)]:
        network.train()
        losses = cross_entropy(with_weights(network, {}, images), version, reduction="none")
        weights = stepped(network, (torch.sigmoid(10 * scores) * losses).sum(), eta, second_order=True)
        network.train(statistics == "batch")
        q = with_weights(network, weights, images).softmax(1)
        value = (p * (p / q).log()).sum(1).mean() / p.shape[1]
        gradients.append(torch.autograd.grad(value, scores)[0])  # one at a time: all M graphs would not fit in memory
        values.append(value.detach())
    network.train()
    rest, rest_gradient = sum(values[1:]), sum(gradients[1:])
    if form == "ratio":
        return values[0] / rest, gradients[0] / rest - values[0] * rest_gradient / rest**2
    return k * values[0] - rest, k * gradients[0] - rest_gradient
