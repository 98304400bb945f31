"""Methods that train nothing."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from fslbench import Hallucinated, MulticlassMethod, Params, Range, Shots


class Baseline(MulticlassMethod):
    """The classifier learns each novel class from its shots alone."""

    name = "baseline"
    citation = "Lin 2023"


class CosineMeans(MulticlassMethod):
    """No classifier is trained: a class scores the cosine to its mean, measured from the centre of the base classes."""

    name = "cosine-means"

    def predict(self, novel: Tensor, queries: Tensor) -> Tensor:
        centre = self.task.class_means.mean(0)
        means = torch.cat([self.task.class_means, novel.mean(1)])
        return functional.normalize(queries - centre) @ functional.normalize(means - centre).T


class ResidualParams(Params):
    scale: float = Field(1, ge=0)
    """What each residual is multiplied by."""


class ResidualTransfer(MulticlassMethod):
    """Adds to the mean shot what sets a random base feature apart from its own class's mean."""

    name = "residual-transfer"
    Params = ResidualParams
    space = {"scale": Range(0.25, 3)}

    def hallucinate(self, shots: Shots, count: int) -> Hallucinated:
        task = self.task
        rows = torch.randint(len(task), (len(shots), count), device=task.device)
        residuals = task.features[rows] - task.class_means[task.labels[rows]]
        return Hallucinated((shots.mean(count) + self.params.scale * residuals).relu(), rows)
