"""`rlgrad-train --self-test`: a run's whole life on each device, as a table for a bug report."""

import io
import platform
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx.reference import ReferenceEvaluator

import rlgrad
from rlgrad.errors import TrainingError
from rlgrad.inference.export import to_onnx
from rlgrad.inference.load import load_trained
from rlgrad.runs.checkpoints import find_checkpoint
from rlgrad.system.device import available_devices, cpu_name, usable_memory
from rlgrad.system.processes import usable_cores
from rlgrad.system.text import gigabytes, say
from rlgrad.training.evaluation import evaluate

_PACKAGES = ("rlgrad", "torch", "numpy", "gymnasium", "ale-py", "hydra-core", "onnx")
_COMMON = (
    "env.num_envs=2 algo.horizon=8 algo.epochs=1 train.total_steps=48 checkpoint.every_steps=16 "
    "log.every_steps=1 log.quiet=true eval.episodes=2 eval.max_episode_steps=10 "
    "device.deterministic=true"
)
_TASKS = {
    "CartPole, GRU": "env=cartpole network=gru",
    "Pong, CNN, a worker": "env=pong network=small_cnn network.calibration_steps=8 env.processes=2",
}
_STAGES = ("Train", "Stop", "Resume", "Evaluate", "Export")


def self_test() -> None:
    """Take a run through its whole life on each device, and raise `TrainingError` on a fault."""
    say(", ".join(f"{name} {version(name)}" for name in _PACKAGES))
    say(f"Python {platform.python_version()} on {platform.platform()}")
    say(f"{cpu_name()}, usable cores: {usable_cores()}, memory: {gigabytes(usable_memory())}")
    if "cuda" in available_devices():
        say(f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}")
    say(f"\n| Device | Task | {' | '.join(_STAGES)} | Seconds |\n{'| --- ' * (len(_STAGES) + 3)}|")
    failures = []
    for device in available_devices():
        for task, settings in _TASKS.items():
            start = time.monotonic()
            cells = []
            try:
                with (
                    tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
                    redirect_stderr(io.StringIO()),  # which would say that it has not learned
                ):
                    for result in _stages(f"{_COMMON} {settings} device={device}", Path(folder)):
                        cells.append(result)
            except Exception:
                failures.append(f"\n{task}, on {device}:\n\n```\n{traceback.format_exc()}```")
                cells += ["FAILED", *"-" * (len(_STAGES) - len(cells) - 1)]
            say(f"| {device} | {task} | {' | '.join(cells)} | {time.monotonic() - start:.0f} |")
    if failures:
        say("\n".join(failures))
        raise TrainingError("The self-test failed. Paste all of its output into a bug report.")


def _stages(settings: str, folder: Path) -> Iterator[str]:
    config = rlgrad.make_config(*settings.split())
    whole = folder / "a"
    broken = folder / "b"
    rlgrad.train(config, whole)
    yield "ok"

    with suppress(KeyboardInterrupt):
        rlgrad.train(config, broken, [_press_ctrl_c()])
    _require(0 < find_checkpoint(broken)[1]["steps"] < 48, "Ctrl-C did not stop and save the run.")
    yield "ok"

    rlgrad.resume(broken, callbacks=[_press_ctrl_c(is_due=False)])
    first, second = (find_checkpoint(run)[1]["agent"] for run in (whole, broken))
    is_exact = all(torch.equal(first[name], second[name]) for name in first)
    _require(is_exact or config.device.name != "cpu", "The resumed run has other weights.")
    yield "exact" if is_exact else "not exact"

    trained = load_trained(broken, None, trust=False)
    _require(np.isfinite(evaluate(trained.agent, trained.config).mean), "The score is no number.")
    yield "ok"

    obs = trained.agent.converter.blank(1)
    obs = obs.float() if obs.is_floating_point() else obs
    state = torch.zeros(1, trained.agent.state_size)
    inputs = {"observation": obs.numpy(), "state": state.numpy()}
    found: Any = ReferenceEvaluator(to_onnx(trained)).run(["probabilities"], inputs)
    expected = trained.agent(obs)[0].log_probs.exp().detach().numpy()
    _require(np.allclose(found[0], expected, atol=1e-4), "The export has another policy.")
    yield "ok"


def _press_ctrl_c(is_due: bool = True) -> Callable[[Any, Any], None]:
    def press(row: Any, run: Any) -> None:
        if is_due and "loss/total" in row:
            signal.raise_signal(signal.SIGINT)

    return press


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise TrainingError(fault)
