import json
import sys

import numpy as np
import onnxruntime
import pytest
import torch

from rlgrad import InputError, make_config, train
from rlgrad.cli.export import main
from rlgrad.inference.export import to_onnx
from rlgrad.inference.load import load_trained
from rlgrad.runs.checkpoints import find_checkpoint
from tests.helpers import (
    SHORT_PONG,
    collect,
    open_trainer,
    rewrite_checkpoint,
    toy_config,
)

PONG = (*SHORT_PONG, "env.processes=1", "device.precision=fp32", "device=cpu")
CONFIGS = {
    "cartpole": lambda *more: make_config("env=cartpole", *more),
    "pong": lambda *more: make_config(*PONG, *more),
    "pong_cnn": lambda *more: make_config(*PONG, "network=small_cnn", *more),
    "first_action_is_minus_one": lambda *more: toy_config("DelayedMatch", "algo=reinforce", *more),
    "box": lambda *more: toy_config("Target", *more, bound=0.1),
}


def sharpen(state):
    """A barely trained policy is nearly uniform, which any export would match."""
    for name, tensor in state["agent"].items():
        if name.startswith("policy_head") and name.endswith("weight"):
            tensor.normal_(std=0.3, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", CONFIGS)
def test_onnxruntime_gives_the_agents_policy_for_any_batch_size(name, tmp_path, monkeypatch, capfd):
    config, file = (
        CONFIGS[name]("train.total_steps=96", "eval.episodes=0", "eval.greedy=true"),
        tmp_path / "a.onnx",
    )
    train(config, tmp_path)
    rewrite_checkpoint(tmp_path, sharpen)
    monkeypatch.setattr(sys, "argv", ["-", str(tmp_path), "--onnx", str(file), "--trust"])
    main()
    assert capfd.readouterr().err == ""
    assert b"agent.py" not in file.read_bytes()  # no traceback with local paths
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    assert json.loads(session.get_modelmeta().custom_metadata_map["env"])["num_envs"]

    with open_trainer(config) as trainer:
        trainer.agent.restore(find_checkpoint(tmp_path)[1])
        observations = collect(trainer, max_steps=64)[0].obs.flatten(0, 1)
    for obs in (observations[-1:], observations):
        with torch.no_grad():
            policy, _ = trainer.agent(obs)
        if name == "box":
            expected = [policy.mean, policy.log_std.exp(), policy.mean.clamp(-0.1, 0.1)]
        else:
            first = -1 if name == "first_action_is_minus_one" else 0
            expected = [policy.logits.softmax(-1), policy.logits.argmax(-1) + first]
        outputs = session.run(None, {"observation": obs.numpy()})
        for output, tensor in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(
                output, tensor.detach().numpy(), atol=1e-4, rtol=0, strict=True
            )
    assert outputs[0].std(axis=0).max() > 1e-3  # the policy does depend on what it sees


class FixesTheBatch(torch.nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, obs):
        return obs.reshape(len(obs), -1)


def test_a_network_that_fixes_the_batch_size_is_refused(tmp_path):
    network = (
        f"network._target_={__name__}.FixesTheBatch",
        "~network.hidden",
        "~network.activation",
    )
    train(make_config("train.total_steps=16", "eval.episodes=0", *network), tmp_path)
    with pytest.raises(InputError, match=r"obs\.shape\[0\]"):
        to_onnx(load_trained(tmp_path, None, trust=True))
