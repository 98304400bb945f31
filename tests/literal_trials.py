"""One multi-class trial as the authors' code runs it: its own module, its own optimiser, one step at a time."""

import torch
from torch import nn
from torch.nn import functional


def classifier(width, classes, hidden_layers):
    hidden = [(nn.Linear(width, width, bias=False), nn.BatchNorm1d(width), nn.ReLU()) for _ in range(hidden_layers)]
    network = nn.Sequential(*(layer for block in hidden for layer in block), nn.Linear(width, classes))
    for layer in network:
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=0.02)
    nn.init.zeros_(network[-1].bias)
    return network


def own_batches(steps, base_count, novel_count, share):
    order = torch.cat([torch.randperm(base_count) for _ in range(steps * share // base_count + 1)])
    return order[: steps * share].view(steps, share), torch.randint(novel_count, (steps, 100 - share))


def train(network, base, labels, novel, lr, weight_decay, batches):
    """`novel` is shaped (classes, count, width), and `batches` holds the base rows and the novel rows by step."""
    novel_labels = int(labels.max()) + 1 + torch.arange(len(novel)).repeat_interleave(novel.shape[1])
    novel = novel.flatten(0, 1)
    optimiser = torch.optim.Adam(network.parameters(), lr, betas=(0.5, 0.999), weight_decay=weight_decay)
    for base_rows, novel_rows in zip(*batches, strict=True):
        logits = network(torch.cat([base[base_rows], novel[novel_rows]]))
        loss = functional.cross_entropy(logits, torch.cat([labels[base_rows], novel_labels[novel_rows]]))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return network.eval()


def top(scores, labels, count):
    return 100 * (scores.topk(count).indices == labels[:, None]).any(1).float().mean().item()
