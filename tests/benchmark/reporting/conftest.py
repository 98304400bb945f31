import uuid
from pathlib import Path

import pytest

import fslbench


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    record = fslbench.run("ce", "digits-sym50", params={"epochs": 1}, results_dir=tmp_path_factory.mktemp("template"))
    facts = {name: value for name, value in record.facts.items() if name != "unpredicted_classes"}
    return record.model_copy(update={"facts": facts})  # one epoch predicts few classes, which every row would name


@pytest.fixture
def add(template):
    def write(accuracy, **fields):
        path = Path("results", uuid.uuid4().hex, "record.json")
        path.parent.mkdir(parents=True)
        template.model_copy(update={"metrics": {"accuracy": accuracy}, "overrides": {}, "seconds": 4, **fields}).write(
            path
        )
        return path

    return write
