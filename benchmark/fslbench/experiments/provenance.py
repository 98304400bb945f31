"""Which code a run used."""

import platform
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import torch

from fslbench.code import class_hash
from fslbench.records import Environment
from fslbench.registry import installed
from fslbench.streams import digest
from fslbench.training.runtime import Runtime
from fslbench.training.timm_backbones import Timm

NUMERICS_VERSION = 1
"""Raise it when a change to the harness alters any result. tests/benchmark/experiments/test_numerics.py checks."""


def code_hash(classes: Iterable[type]) -> str:
    """Return the revision of a run: the version of the harness's numerics, and the syntax of the classes' code."""
    return digest(NUMERICS_VERSION, *(part for cls in classes for part in class_hash(cls)))


def execution_key(code: str, device: str, precision: str) -> str:
    """What must match, beyond a run's identity, for its work to be reused."""
    return digest(code, device, precision)


def environment(runtime: Runtime, classes: Iterable[type]) -> Environment:
    used = {parent for cls in classes for parent in cls.__mro__}
    versions = {"python": platform.python_version()} | {name: version(name) for name in ("fslbench", "torch", "numpy")}
    versions |= {plugin.package: plugin.version for plugin in installed().plugins if used & set(plugin.provides)}
    with suppress(PackageNotFoundError):  # cached features need no timm
        versions |= {"timm": version("timm")} if Timm in used else {}
    return Environment(
        device=runtime.device.type,
        hardware=runtime.hardware,
        threads=torch.get_num_threads(),
        precision=runtime.precision,
        compiled=runtime.compiled,
        versions=versions,
    )
