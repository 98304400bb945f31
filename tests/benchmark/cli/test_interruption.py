import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch

import fslbench
from helpers import COMMAND, execute, results_of

PARAMS = {"epochs": 20, "batch_size": 32}
RUN = [*COMMAND, "run", "--method=ce-ema", "--protocol=digits-sym50", "--device=cpu"]
RUN += [f"--set={name}={value}" for name, value in PARAMS.items()]


def epochs_saved():
    return max((torch.load(path)["epochs_done"] for path in Path("results").rglob("checkpoint.pt")), default=0)


def stop(sign, after_epochs):
    def allow_ctrl_c():  # a shell ignores it in background jobs, and children inherit that
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(RUN, stderr=subprocess.PIPE, text=True, preexec_fn=allow_ctrl_c) as process:
        while epochs_saved() < after_epochs:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        process.send_signal(sign)
        return process.communicate(timeout=60)[1], process.returncode


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_ctrl_c_then_sigkill_then_resume_gives_the_unbroken_result():
    message, status = stop(signal.SIGINT, after_epochs=1)
    assert status == 130
    assert "repeat the same command to resume" in message
    assert "Traceback" not in message

    assert stop(signal.SIGKILL, after_epochs=max(4, epochs_saved() + 1))[1] == -signal.SIGKILL
    saved = epochs_saved()
    assert 4 <= saved < PARAMS["epochs"]
    assert f"resuming ce-ema after epoch {saved} " in execute(RUN).stderr

    (resumed,) = fslbench.read_records(Path("results"))
    unbroken = fslbench.run("ce-ema", "digits-sym50", params=PARAMS, device="cpu", results_dir="unbroken")
    assert resumed.status == "ok"
    assert results_of(resumed) == results_of(unbroken)
