"""Dict and Tuple actions, and Dict observations with images or with parts for the critic alone."""

import math

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from rlgrad import InputError, load_agent, make_config, resume, train
from rlgrad.cli.eval import main as evaluate
from rlgrad.envs.converter import SpaceConverter
from rlgrad.envs.spec import EnvSpaces
from rlgrad.functional.distributions import Categorical, Gaussian, Joint
from rlgrad.inference.export import to_onnx
from rlgrad.inference.load import load_trained
from tests.helpers import PLAIN, assert_same_run, collect, open_trainer
from tests.research_envs import Aim, Privileged
from tests.training.test_resume import stop_after

SHORT = ("env.num_envs=2", "algo.horizon=8", "train.total_steps=64", "eval.episodes=2")


def exported(run):
    return onnxruntime.InferenceSession(to_onnx(load_trained(run, None, True)).SerializeToString())


def test_a_joint_distribution_against_worked_values():
    choices = Categorical(torch.tensor([[[0.25, 0.75]]]).log())
    joint = Joint(choices, Gaussian(torch.tensor([[3.0]]), torch.tensor([math.log(2)])))
    density = math.exp(-0.5) / (2 * math.sqrt(2 * math.pi))
    assert joint.log_prob(torch.tensor([[0, 5.0]])).exp().item() == pytest.approx(density / 4)
    assert joint.entropy().item() == pytest.approx(0.562335 + 2.112086)
    assert joint.mode().tolist() == [[1, 3]]


def test_a_row_holds_the_choices_and_then_the_numbers():
    converter = SpaceConverter(EnvSpaces(Aim.observation_space, Aim.action_space))
    (action,) = converter.env_actions(torch.tensor([[1, 0, 1, 99, 1.6, -4]]))
    assert Aim.action_space.contains(action)
    parts = (*action["arm"], action["tool"], action["turns"])
    assert [part.tolist() for part in parts] == [[20], [1, 0], 2, [[2, 0]]]


def test_a_task_that_needs_both_parts_is_solved_and_its_export_plays_it(tmp_path, call):
    settings = (
        "train.total_steps=4000",
        "algo.horizon=32",
        "optimizer.lr=5e-3",
        "eval.greedy=true",
    )
    assert train(make_config(*settings, env=Aim), tmp_path)["eval"]["mean"] == 5
    session, agent = exported(tmp_path), load_agent(tmp_path, trust=True)
    env, names = agent.make_env(), [output.name for output in session.get_outputs()]
    obs, info = env.reset(seed=0)
    for _ in range(20):
        inputs = {"observation": obs[None], "action_mask": np.array([[1, 1, 1, 1, 1, 1, 0]], bool)}
        got = {name: x[0] for name, x in zip(names, session.run(None, inputs), strict=True)}
        action = {
            "arm": (got["action.arm.0"], got["action.arm.1"]),
            "tool": got["action.tool"],
            "turns": got["action.turns"].astype(np.int32),
        }
        assert got["probabilities.tool"][2] == 0
        assert action["arm"][0] == pytest.approx(agent.act(obs, info, greedy=True)["arm"][0])
        obs, reward, _, _, info = env.step(action)
        assert reward == 1
    trace = tmp_path / "a.csv"
    assert call(tmp_path, "--trust", "--random", "--trace", trace, main=evaluate)[0] == 0
    assert "action.arm.1.1,action.tool,action.arm.0.0" in trace.read_text()


@pytest.mark.parametrize("algo", ["a2c", "gradient_scaling"])
def test_a_run_with_dict_actions_resumes_bit_for_bit(algo, tmp_path):
    config = make_config(f"algo={algo}", *SHORT, "log.every_steps=1", env=Aim)
    train(config, tmp_path / "whole")
    resume(stop_after(1, config, tmp_path / "stopped"))
    assert_same_run(tmp_path / "whole", tmp_path / "stopped")


@pytest.mark.parametrize(
    "space", [Tuple([Discrete(2), MultiDiscrete([3, 4])]), Dict(a=Box(0, 1, ()), b=Box(2, 3, (2,)))]
)
def test_parts_of_one_kind_need_no_other(space, tmp_path):
    class Alike(Privileged):
        action_space = space

        def step(self, action):
            assert space.contains(action)
            return super().step(0)

    assert train(make_config(*SHORT, env=Alike), tmp_path)["status"] == "finished"


def test_an_image_in_a_dict_takes_one_byte_for_each_pixel():
    with open_trainer(make_config(*SHORT, "env.normalize_observations=no", env=Privileged)) as t:
        given, rollout = t.collector.envs.first_env.latest, collect(t)[0]
        assert rollout.obs[0, 0].nbytes == 72 + 4 * 8
        seen = t.agent.inputs(rollout.obs[0, :1], None)[0]
    assert seen["camera"].dtype == torch.uint8
    for name, value in (("camera", given["camera"]), ("secret.a", given["secret"]["a"])):
        assert seen[name][0].tolist() == value.tolist()
    assert seen["speed"].item() == given["speed"].item()
    assert seen["secret.b"].argmax() == given["secret"]["b"] - 1


@pytest.mark.parametrize("memory", ["null", "gru"])
def test_each_network_sees_only_its_keys(memory):
    keys = ("network.policy_keys=[camera,secret.b]", "network.critic_keys=secret", *PLAIN)
    config = make_config(*keys, f"network.memory={memory}", "device=cpu", env=Privileged)
    with open_trainer(config) as trainer:
        agent, moved = trainer.agent, {}
        policy, value = agent(agent.converter.blank(1))
        for part in agent.converter.parts:
            parts = [torch.full((1, *p.shape), 2.0 * (p is part)) for p in agent.converter.parts]
            other, other_value = agent(agent.converter.pack(parts))
            moved[part.name] = not policy.logits.equal(other.logits), not value.equal(other_value)
    expected = {"camera": (1, 0), "secret.a": (0, 1), "secret.b": (1, 1), "speed": (0, 0)}
    assert moved == expected


def test_a_trained_policy_needs_none_of_the_critics_keys(tmp_path):
    train(make_config(*SHORT, "network.policy_keys=[speed]", env=Privileged), tmp_path)
    assert load_agent(tmp_path, trust=True).act({"speed": [[3.0], [4.0]]}).shape == (2,)
    assert [given.name for given in exported(tmp_path).get_inputs()] == ["observation.speed"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["network.policy_keys=[sped]"], "Did you mean 'speed'"),
        (["network.policy_keys=[]"], "is empty"),
        (["network.critic_keys=[speed]", "network.shared=true"], "network.shared=false"),
    ],
)
def test_keys_that_cannot_work_are_refused(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(make_config(*settings, env=Privileged), tmp_path)


def test_spaces_come_back_from_a_checkpoint_as_they_were():
    observations = Tuple([Privileged.observation_space, MultiDiscrete([[2, 3]], start=[[1, 0]])])
    interface = EnvSpaces(observations, Aim.action_space, has_masks=True)
    assert EnvSpaces.from_saved(interface.saved()) == interface
