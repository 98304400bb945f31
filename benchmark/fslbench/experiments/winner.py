"""Finds the study that a tuned run starts from."""

import logging
from dataclasses import replace

from fslbench.errors import UserError, unknown
from fslbench.experiments.request import Request, Run
from fslbench.experiments.survey import Surveyor
from fslbench.records import Tuning
from fslbench.studies.study import Study
from fslbench.training.runtime import Runtime

log = logging.getLogger(__name__)
SUBJECT = ("method", "method_version", "protocol", "protocol_version", "budget", "backbone")


def newest_study(request: Request, studies: list[Study], surveyor: Surveyor, name: str | None = None) -> Study:
    """Of those with a winner that fit the request. One that fixed just the parameters that it sets comes first."""
    run = replace(request, split="validation").checked(Runtime.choose("cpu"))
    if name and name not in (names := [study.name for study in studies]):
        raise unknown(f"study of {run.plan.method.name}:", name, names)
    wanted = run.identity("")
    fitting = [
        study
        for study in studies
        if study.winner
        and name in (None, study.name)
        and all(getattr(study.design, field) == getattr(wanted, field) for field in SUBJECT)
    ]
    if fitting:
        data = surveyor(run.protocol, run.setting).data
        fitting = [study for study in fitting if study.design.data == data]
    if not fitting:
        raise _no_study(run, name)
    given = {name: wanted.params.get(name) for name in request.params}
    return max(
        fitting, key=lambda s: ({name: s.design.params.get(name) for name in s.design.fixed} == given, s.updated)
    )


def with_winner(request: Request, study: Study) -> Request:
    """The request's own parameters go on top of the winner's."""
    assert study.params is not None
    log.info("using the best of %d trials in the study %s", study.trials, study.name)
    tuning = Tuning(study=study.name, space=study.design.space, trials=study.trials)
    return replace(request, params={**study.params, **request.params}, tuning=tuning)


def _no_study(run: Run, name: str | None) -> UserError:
    request, method = run.request, run.plan.method.name
    tune, protocol = request.command("tune", trials=20), run.protocol.name
    return UserError(
        f"{f'the study {name} has no' if name else 'no study has a'} finished trial of {method} on {protocol} "
        f"at this budget, backbone, version and data; make one with `{tune}`, and the same --results-dir and --storage"
    )
