"""Times ProtoNet with Conv-4 against easyfsl: scoring 2,000 episodes, and a training step.

    python tests/speed/episodes.py [CASE ...] [--device cuda] [--precision float32]

Both sides draw their episodes within the time, and score in float32. easyfsl embeds every episode anew, so from images
its time is that of fewer episodes, scaled up. The images are random, since their content does not affect the time.
"""

import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from turns import GPU_BURST, options, print_row, time_in_turns

from fslbench import LabelledImages, Sampling
from fslbench.datasets.cifar import Cifar100
from fslbench.datasets.episodes import ClassIndex
from fslbench.protocols.base import Setting
from fslbench.protocols.episodic.examiner import EPISODES
from fslbench.protocols.episodic.scoring import Scorer, questions
from fslbench.protocols.episodic.task import EpisodicTask
from fslbench.registry import installed
from fslbench.static_steps import run_step, use_executor
from fslbench.training.batches import ResidentImages
from fslbench.training.replay import CudaGraphExecutor
from fslbench.training.runtime import Runtime

sys.path.insert(0, str(Path(__file__).parents[1]))
CLASSES, PER_CLASS = 20, 600


@dataclass(frozen=True)
class Case:
    work: str
    size: int
    sampling: Sampling
    turns: int
    their_episodes: int = EPISODES
    episodes: int = EPISODES


CASES = {
    "images-32px": Case("images", 32, Sampling(5, 5, 15), 5, their_episodes=100),
    "images-84px": Case("images", 84, Sampling(5, 5, 15), 2, their_episodes=20),
    "features-32px": Case("features", 32, Sampling(5, 5, 15), 5),
    "features-84px": Case("features", 84, Sampling(5, 5, 15), 3),
    "features-20way1shot": Case("features", 32, Sampling(20, 1, 15), 3),
    "features-20000-episodes": Case("features", 32, Sampling(5, 5, 15), 3, episodes=10 * EPISODES),
    "step-32px": Case("step", 32, Sampling(5, 5, 15), 40),
    "step-84px": Case("step", 84, Sampling(5, 5, 15), 9),
    "step-224px": Case("step", 224, Sampling(5, 1, 5), 4),
    "step-20way": Case("step", 32, Sampling(20, 5, 15), 15),
}


def random_images(size):
    pixels = np.random.default_rng(0).integers(256, size=(CLASSES * PER_CLASS, size, size, 3), dtype=np.uint8)
    return LabelledImages(pixels, np.arange(len(pixels)) % CLASSES)


def our_steps(case, runtime):
    data, names, protonet = random_images(case.size), list(map(str, range(CLASSES))), installed().method("protonet")
    with runtime.active(), use_executor(CudaGraphExecutor(runtime) if runtime.replays_steps else None):
        images = ResidentImages(data.images, Cifar100.mean, Cifar100.std, runtime.device)
        setting = Setting("quick", installed().backbone("conv4"), 0, "test", runtime, Path())
        labels = torch.tensor(data.labels, device=runtime.device)
        task = EpisodicTask(setting, {}, images, labels, names, True, 1, images)
        shape = {name: getattr(case.sampling, name) for name in ("ways", "shots", "queries")}
        method = protonet(task, protonet.Params(lr=1e-3, **shape), {})
        method.setup()
        if case.work == "step":
            yield from (run_step(method.train_step, batch, 1.0) for batch in method.batches(1))
        method.network.eval()
        with torch.no_grad(), runtime.float32():
            scorer = None
            while True:
                scorer = scorer if scorer and case.work == "features" else Scorer(method, images)
                asked = questions(ClassIndex(data.labels, names, "novel"), case.sampling, case.episodes)
                yield sum((scorer.predictions(block) == block.answers).sum() for block in asked)


def their_steps(case, device):
    from easyfsl.datasets import FeaturesDataset
    from easyfsl.methods import PrototypicalNetworks
    from easyfsl.utils import evaluate

    from with_easyfsl import Pictures, episode_loader, plain_conv4

    torch.backends.cudnn.benchmark = True
    data = random_images(case.size)
    if case.work == "features":
        features = torch.rand(len(data), 64 * (case.size // 16) ** 2)
        dataset, model = FeaturesDataset(data.labels.tolist(), features, list(range(CLASSES))), PrototypicalNetworks()
    else:
        dataset, model = Pictures(data, training=case.work == "step"), PrototypicalNetworks(plain_conv4())
    workers = 0 if device == "cpu" or case.work == "features" else 8  # on a CPU they would take the network's cores
    loader = episode_loader(dataset, case.sampling, case.their_episodes, workers)
    model.to(device)
    while case.work != "step":
        yield evaluate(model, loader, device, use_tqdm=False)
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)
    for support, support_labels, queries, query_labels, _ in loader:
        optimiser.zero_grad()
        model.process_support_set(support.to(device), support_labels.to(device))
        loss = torch.nn.functional.cross_entropy(model(queries.to(device)), query_labels.to(device))
        loss.backward()
        optimiser.step()
        yield loss.item()


def steps_of(side, case, device, precision):
    return (
        their_steps(case, device) if side == "easyfsl" else our_steps(case, Runtime.choose(device, precision, "graphs"))
    )


def main():
    names, device, precision = options(__doc__, CASES)
    print_row("case", "easyfsl, s", "fslbench, s", "ratio")
    for name in names:
        case = CASES[name]
        turns = (3, 4 * GPU_BURST) if device != "cpu" and case.work == "step" else (case.turns, 1)
        times = time_in_turns(steps_of, ["easyfsl", "fslbench"], *turns, case, device, precision)
        theirs, ours = (statistics.median(seconds[1:]) for seconds in times.values())
        theirs *= case.episodes / case.their_episodes
        print_row(name, theirs, ours, theirs / ours)


if __name__ == "__main__":
    main()
