"""Shortcuts for the episodic family."""

from pathlib import Path

from fslbench.experiments.lookup import find_method
from fslbench.experiments.plan import Plan
from fslbench.files import data_folder
from fslbench.protocols.base import Setting
from fslbench.protocols.episodic import examiner
from fslbench.registry import installed
from fslbench.training.runtime import Runtime, seed_everything
from helpers import accepted, build, run_until_killed

SHORT = {"epochs": 3, "episodes": 12, "queries": 5, "epoch_images": 2000, "batch_size": 50, "cleanse_every": 1}
SHORT |= {"transformer_epochs": 3, "transformer_episodes": 480, "transformer_batch": 2, "layers": 1, "head_epochs": 30}


def short(method, **more):
    return accepted(method, SHORT | more)


def shrink(assign):
    """Score fewer episodes. `assign` is `setattr`, or pytest's."""
    assign(examiner, "EPISODES", 40)
    assign(examiner, "MONITORED_EPISODES", {False: 20, True: 4})


def shrunk_until_killed(*arguments, **options):
    shrink(setattr)
    run_until_killed(*arguments, **options)


def examiner_of(name, split="test", seed=0, budget="quick", folder=None):
    runtime = Runtime.choose("cpu", "float32")
    setting = Setting(budget, installed().backbone("conv4"), seed, split, runtime, Path(folder or data_folder()))
    return installed().protocol(name).examiner(setting)


def untrained(method, name="glyphs-5way5shot", **params):
    """A method that is ready for its first epoch."""
    found = examiner_of(name)
    seed_everything("test")
    return build(Plan.make(find_method(method), installed().protocol(name), "quick", params), found)
