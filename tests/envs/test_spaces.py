import math
import tempfile
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rlgrad import InputError, TrainingError, load_agent, make_config, train
from rlgrad.envs.converter import SpaceConverter
from rlgrad.envs.spec import EnvSpaces
from rlgrad.nets.heads import Choices, GaussianHead
from rlgrad.nets.inputs import Inputs
from rlgrad.system.device import is_convolutional
from rlgrad.training.evaluation import evaluate
from tests.helpers import collect, finish, open_trainer, rows
from tests.space_envs import Everything, OneKey, Side, Spaces

TINY = (
    "env.num_envs=2",
    "train.torch_threads=1",
    "train.total_steps=24",
    "eval.episodes=2",
    "algo.horizon=6",
)
shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
choices = st.one_of(
    st.builds(Discrete, st.integers(1, 4), start=st.integers(-2, 2)),
    st.builds(MultiBinary, st.integers(1, 3) | st.just([2, 2])),
    st.sampled_from([[1], [2, 3], [[2, 1], [4, 3]]]).map(
        lambda counts: MultiDiscrete(counts, start=np.array(counts) - 3)
    ),
)
bounds = st.sampled_from([(-1, 1), (0, 1000), (-np.inf, np.inf), (0, np.inf), (2, 2)])
boxes = st.one_of(
    st.builds(lambda b, *rest: Box(*b, *rest), bounds, shapes, st.sampled_from(["f4", "f8"])),
    st.builds(Box, st.just(0), st.just(9), shapes, st.sampled_from([np.int64, np.uint8])),
)
sides = st.integers(1, 24)
images = (st.tuples(sides, sides) | st.tuples(sides, sides, sides)).map(
    lambda shape: Box(0, 255, shape, np.uint8)
)
observations = st.recursive(
    choices | boxes | images,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from(["a", "b.c", "é"]), inner, min_size=1).map(Dict)
    ),
    max_leaves=3,
)


@settings(max_examples=10)
@given(
    observations,
    choices | boxes,
    st.sampled_from(["algo=ppo", "algo=reinforce", "algo=gradient_scaling"]),
    st.sampled_from(["network=auto", "network=mlp", "network=gru", "network=lstm"]),
)
@example(Discrete(5), Discrete(3, start=-1), "algo=ppo", "network=auto")
@example(Box(-1, 1, (2,)), Box(-1, 1, (2, 3)), "algo=reinforce", "network=auto")
@example(Dict({"b.c": Discrete(2), "b": Dict(c=Discrete(3))}), Discrete(2), "algo=ppo", "seed=0")
def test_any_spaces_train_and_their_agent_acts(observations, actions, algo, network):
    env = partial(Spaces, observations, actions)
    with tempfile.TemporaryDirectory() as folder:
        assert train(make_config(algo, network, *TINY, env=env), folder)["eval"]["episodes"] == 2
        assert rows(folder, "train/gradient_norm")
        assert load_agent(folder, env=env).act(env().reset(seed=0)[0]) in actions


@pytest.mark.parametrize(
    ("observations", "actions", "expected"),
    [
        (Dict(note=Sequence(Discrete(5))), Discrete(2), "hold Sequence.*wrapper"),
        (Dict(), Discrete(2), "is empty"),
        (Discrete(2), Tuple([Sequence(Discrete(2))]), "actions are Tuple.*wrapper"),
    ],
)
def test_other_spaces_are_refused(observations, actions, expected, tmp_path):
    with pytest.raises(InputError, match=expected):
        train(make_config(env=Spaces(observations, actions)), tmp_path)


KEYS = (
    *("env.num_envs", "env.kwargs", "env.wrappers", "env.log_info", "env.reward_scale"),
    *("env.normalize_observations", "network.hidden", "network.memory", "network.memory_size"),
    *("network.sequence_length", "network.action_std", "network.shared", "algo.horizon"),
    *("algo.minibatch_size", "optimizer.lr", "init_from", "env.id", "network._target_"),
)
VALUES = (
    *("0", "1", "-1", "3", "0.5", "1e12", "1e-30", "nan", "true", "null", "auto", "é é", "''"),
    *("[]", "[3]", "[1e9,1e9]", "{}", "{a:1}", "[{a:1}]", "lstm", "math.pi"),
)


@pytest.mark.slow
@pytest.mark.parametrize("key", KEYS)
def test_any_value_trains_or_is_refused_clearly(key, tmp_path):
    common = ("env=pendulum", "network=gru", *TINY, "algo.epochs=1", "eval.episodes=0")
    unclear = {}
    for number, value in enumerate(VALUES):
        try:
            train(make_config(*common, f"{key}={value}"), tmp_path / str(number))
        except (InputError, TrainingError) as error:
            if key not in str(error) and "diverged" not in str(error):
                unclear[value] = str(error)
    assert unclear == {}


def test_an_encoder_sees_choices_one_hot_and_each_part_by_name():
    space = Dict(a=Tuple([MultiDiscrete([2, 3], start=[1, -1]), Box(0, 255, (1,), np.uint8)]))
    inputs = Inputs(
        SpaceConverter(EnvSpaces(space, Discrete(2))), False, bytes_only=False, frames=1
    )
    seen, _ = inputs(torch.tensor([[2.0, 1.0, 200.0]]), None)
    assert {key: part.tolist() for key, part in seen.items()} == {
        "a.0": [[0, 1, 0, 0, 1]],
        "a.1": [[200]],
    }
    assert seen["a.1"].dtype == torch.uint8


def test_each_element_of_an_action_has_its_own_masked_distribution():
    logits = torch.tensor([[1.0, 3.0, 1.0, 5.0, 1.0]]).log().requires_grad_()
    policy = Choices(MultiDiscrete([2, 3]))(logits, torch.tensor([[1, 1, 1, 0, 1]]).bool())
    log_prob = policy.log_prob(torch.tensor([[1, 2]]))
    assert log_prob.exp().item() == pytest.approx(3 / 4 * 1 / 2)
    entropy = -math.log(1 / 4) / 4 - 3 * math.log(3 / 4) / 4 + math.log(2)
    assert policy.entropy().item() == pytest.approx(entropy)
    (gradient,) = torch.autograd.grad(log_prob, logits)
    assert gradient[0].tolist() == pytest.approx([-1 / 4, 1 / 4, -1 / 2, 0, 1 / 2])


def test_a_scaled_gaussian_starts_in_the_middle_of_its_bounds():
    space = Box(np.float32([10, -np.inf]), np.float32([30, 5]))
    policy = GaussianHead(1, space, std=0.5, scaled=True)(torch.zeros(1, 1), None)
    assert policy.mean.tolist() == [[20, 5]]
    assert policy.log_std.exp()[0].tolist() == pytest.approx([5, 0.5])


class Strict(gym.Wrapper):
    def reset(self, **options):
        obs, self.info = self.env.reset(**options)
        return obs, self.info

    def step(self, action):
        assert self.info["action_mask"][action]
        *result, self.info = self.env.step(action)
        return *result, self.info


@pytest.mark.parametrize("algo", ["ppo", "reinforce", "gradient_scaling"])
def test_no_masked_action_is_taken_on_taxi(algo, tmp_path):
    taxi = next(name for name in gym.registry if name.startswith("Taxi-"))
    wrapper = "env.wrappers=[tests.envs.test_spaces.Strict]"
    short = ("env.num_envs=2", "train.total_steps=400", "train.max_episode_steps=20")
    overrides = (f"algo={algo}", "env=gym", f"env.id={taxi}", wrapper, *short, "eval.episodes=1")
    config = make_config(*overrides, "eval.greedy=true")
    assert train(config, tmp_path / "masked")["status"] == "finished"
    assert evaluate(None, config).returns
    with pytest.raises(AssertionError):
        train(make_config(*overrides, "env.action_mask=false"), tmp_path / "unmasked")


@pytest.mark.parametrize("network", ["auto", "gru", "lstm"])
def test_learning_sees_the_policy_that_played(network):
    """With its masks, its normaliser and its memory, whichever way the batches cut the episodes."""
    sizes = (
        "env.num_envs=3",
        "algo.horizon=8",
        "network.sequence_length=2",
        "train.total_steps=200",
        "device.precision=fp32",  # bf16 rounds differently for each size of batch
    )
    with open_trainer(make_config(f"network={network}", *sizes, env=Everything)) as trainer:
        for _ in range(3):
            trainer.advance()
        rollout, _ = collect(trainer)
        for size in (5, None):
            batches = list(trainer.learner.minibatches(rollout, size))
            assert {*torch.cat([indices for indices, _ in batches]).tolist()} == {*range(24)}
            for indices, batch in batches:
                policy, values = trainer.learner.predict(batch)
                torch.testing.assert_close(policy.log_prob(batch.actions), batch.log_probs)
                torch.testing.assert_close(values, rollout.values.flatten()[indices])
        torch.testing.assert_close(trainer.learner.values(rollout, 5), rollout.values)


def final_score(env, *overrides):
    config = make_config("algo.horizon=32", "eval.episodes=100", *overrides, env=env)
    with open_trainer(config) as trainer:
        return evaluate(finish(trainer), config).mean, trainer.agent


def test_the_answer_is_found_in_one_key_of_a_dict():
    short = (
        "train.total_steps=3000",
        "algo.minibatch_size=64",
        "optimizer.lr=3e-3",
        "eval.greedy=true",
    )
    assert final_score(OneKey, *short)[0] == 1
    assert final_score(OneKey, *short, "env.normalize_observations=false")[0] < 0.6


@pytest.mark.parametrize(
    ("shape", "has_cnn"),
    [((4, 4), False), ((12, 9), True), ((3, 20, 20), True), ((20, 18, 3), True)],
)
def test_images_are_learned_by_a_network_that_fits(shape, has_cnn):
    score, agent = final_score(partial(Side, shape), "train.total_steps=1536", "eval.greedy=true")
    assert (score, is_convolutional(agent)) == (1, has_cnn)


@pytest.mark.parametrize(
    ("name", "frames"),
    [("Pong-v0", (2, 4)), ("PongNoFrameskip-v4", (1, 1)), ("ALE/Pong-v5", (4, 4))],
)
def test_an_atari_id_keeps_its_own_frame_skip(name, frames):
    short = ("env.num_envs=1", "train.total_steps=12", "algo.epochs=1")
    with open_trainer(make_config("env=gym", f"env.id={name}", *short)) as trainer:
        assert is_convolutional(finish(trainer))
        played = trainer.collector.envs.first_env.unwrapped.ale.getEpisodeFrameNumber()
    assert 12 * frames[0] <= played <= 12 * frames[1]
