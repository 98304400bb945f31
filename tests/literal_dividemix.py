"""DivideMix's co-training step, transcribed with no regard for speed, for the tests and the speed benchmark."""

import numpy as np
import torch


def co_training_loss(network, peer, labelled, labels, w, unlabelled, alpha, lambda_u, trained_on=None):
    """`labelled` and `unlabelled` hold two views each; `trained_on` may replace them once the targets are made."""
    (x1, x2), (u1, u2) = labelled, unlabelled
    with torch.no_grad():
        px = (network(x1).softmax(1) + network(x2).softmax(1)) / 2
        classes = px.shape[1]
        px = w[:, None] * torch.eye(classes, device=px.device)[labels] + (1 - w[:, None]) * px
        tx = px**2 / (px**2).sum(1, keepdim=True)
        pu = (network(u1).softmax(1) + network(u2).softmax(1) + peer(u1).softmax(1) + peer(u2).softmax(1)) / 4
        tu = pu**2 / (pu**2).sum(1, keepdim=True)
    share = np.random.beta(alpha, alpha)
    share = max(share, 1 - share)
    inputs, targets = torch.cat(trained_on or [x1, x2, u1, u2]), torch.cat([tx, tx, tu, tu])
    order = torch.randperm(len(inputs))
    logits = network(share * inputs + (1 - share) * inputs[order])
    targets = share * targets + (1 - share) * targets[order]
    n = 2 * len(x1)
    lx = -(logits[:n].log_softmax(1) * targets[:n]).sum(1).mean()
    lu = ((logits[n:].softmax(1) - targets[n:]) ** 2).mean()
    prior = (1 / classes * (1 / classes / logits.softmax(1).mean(0)).log()).sum()
    return lx + lambda_u * lu + prior
