"""Environments as people write them."""

import random
import sys
from contextlib import closing
from functools import partial
from importlib.metadata import EntryPoint

import cloudpickle
import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Text
from gymnasium.wrappers import NormalizeObservation, TransformObservation

from rlgrad import InputError, TrainingError, load_agent, make_config, resume, train
from rlgrad.envs import gym as registry
from rlgrad.envs.factory import as_factory
from rlgrad.envs.make import build_envs
from rlgrad.inference.export import to_onnx
from rlgrad.inference.load import load_trained
from tests.helpers import assert_same_run, open_trainer, rows, summary, toy_config
from tests.space_envs import Spaces
from tests.toy_envs import Counter, SelfSaving

SHORT = (
    *("env.num_envs=2", "algo.horizon=8", "algo.epochs=1", "optimizer.schedule=constant"),
    *("train.total_steps=48", "eval.episodes=2", "log.every_steps=16"),
)


def in_two_parts(folder, env, *overrides):
    train(
        make_config(*SHORT, *overrides, "train.total_steps=16", "eval.episodes=0", env=env), folder
    )
    resume(folder, "train.total_steps=48", "eval.episodes=2", env=env)
    return folder


class Masked(Counter):
    """Allows only the action that its step count names."""

    action_space = Discrete(3)

    def mask(self):
        return (np.arange(3) == self.buffer[0] % 3).astype(np.int8)

    def dress(self, obs):
        return obs, {}

    def reset(self, **options):
        return self.dress(super().reset(**options)[0])

    def step(self, action):
        assert self.mask()[action]
        obs, *middle, _ = super().step(action)
        obs, info = self.dress(obs)
        return obs, *middle, info


class MaskFromMethod(Masked):
    action_masks = Masked.mask


class MaskInObservation(Masked):
    observation_space = Dict(observation=Counter.observation_space, action_mask=MultiBinary(3))

    def dress(self, obs):
        return {"observation": obs, "action_mask": self.mask()}, {}


@pytest.mark.parametrize("kind", [MaskFromMethod, MaskInObservation])
def test_a_mask_is_obeyed_wherever_it_is_given(kind, tmp_path):
    def wrapped():
        return gym.wrappers.TimeLimit(kind(), 9)

    agent = load_agent(in_two_parts(tmp_path, wrapped), env=wrapped)
    env = agent.make_env()
    obs, info = env.reset(seed=0)
    for expected in (0, 1, 2, 0):
        action = agent.act(obs, info)
        assert action == expected
        obs, *_, info = env.step(action)
    if kind is MaskInObservation:
        model = to_onnx(load_trained(tmp_path, None, trust=False, env=wrapped))
        inputs = {"action_mask": np.array([[0, 0, 1]]), "observation": np.ones((1, 1), "f4")}
        session = onnxruntime.InferenceSession(model.SerializeToString())
        outputs = session.run(None, {f"observation.{key}": x for key, x in inputs.items()})
        assert outputs[0].tolist() == [[0, 0, 1]]


class GlobalPay(Counter):
    def __init__(self):
        super().__init__()
        self.bonus = np.random.rand()

    def step(self, action):
        self.reward = self.bonus + np.random.randn() + random.random() + torch.rand(()).item()
        return super().step(action)


class SavedGlobalPay(GlobalPay):
    state_dict, load_state_dict = SelfSaving.state_dict, SelfSaving.load_state_dict


@pytest.mark.parametrize(("env", "processes"), [(GlobalPay, 2), (SavedGlobalPay, 1)])
def test_one_seed_gives_one_result_with_the_global_generators(env, processes, tmp_path, capsys):
    def callers():
        return np.random.get_state()[1].tolist(), random.getstate(), torch.get_rng_state().tolist()

    before = callers()
    train(
        make_config(*SHORT, f"env.processes={processes}", "eval.episodes=1", env=env),
        tmp_path / "a",
    )
    assert callers() == before
    np.random.rand(), random.random(), torch.rand(())
    in_two_parts(tmp_path / "b", env)
    scores = [
        [row["episode/return"] for row in rows(tmp_path / run, "episode/return")] for run in "ab"
    ]
    assert scores[0] == scores[1]
    assert len(set(scores[0])) == len(scores[0]) == 8
    assert capsys.readouterr().err == ""


class Picky(Counter):
    def reset(self, *, seed=None, options=None):
        np.array(seed or 0, np.int32)
        return super().reset(seed=seed)

    def step(self, action):
        self.reward = action.item()
        return super().step(action)


def test_seeds_and_actions_have_the_types_that_gymnasium_gives(tmp_path):
    agent = load_agent(
        in_two_parts(tmp_path, Picky, "env.num_envs=8", "algo.horizon=2"), trust=True
    )
    env = Picky()
    action = agent.act(env.reset(seed=0)[0])
    assert isinstance(action, int)
    assert env.step(action)[1] == action


def test_text_is_left_out_with_a_warning(tmp_path, capsys):
    env = Spaces(Dict(view=Discrete(2), mission=Text(5)), Discrete(2))
    train(make_config(*SHORT, env=env), tmp_path)
    assert "observation['mission'] is text, and is left out" in capsys.readouterr().err
    assert load_agent(tmp_path, env=env).act({"view": 1, "mission": "go"}) in (0, 1)


class OwnMean(gym.ObservationWrapper):
    total = count = 0

    def observation(self, obs):
        self.total, self.count = self.total + obs, self.count + 1
        return obs - self.total / self.count


@pytest.mark.parametrize(("wrapper", "expected"), [(NormalizeObservation, -1.4), (OwnMean, -2.4)])
def test_a_wrappers_statistics_stay_with_the_agent(wrapper, expected, tmp_path, capsys):
    """The counts 0 to 5 have a mean of 2.5 and a deviation of 1.7. A fresh wrapper would show 0."""

    class Shown(gym.Wrapper):
        def reset(self, **options):
            obs, info = self.env.reset(**options)
            self.first = obs[0]
            return obs, info

        def step(self, action):
            return *self.env.step(action)[:4], {"first": self.first}

    def env():
        return Shown(wrapper(TransformObservation(Counter(), lambda x: 100 + x, Box(0, 200, (1,)))))

    result = train(make_config(*SHORT, "env.log_info.first=last", env=env), tmp_path / "whole")
    assert_same_run(
        tmp_path / "whole", in_two_parts(tmp_path / "a", env, "env.log_info.first=last")
    )
    assert capsys.readouterr().err == ""
    assert result["eval"]["info"]["first"] == pytest.approx(expected, abs=0.15)
    for name in ("last", "best"):
        obs, _ = load_agent(tmp_path / "a", checkpoint=name, env=env).make_env().reset()
        assert obs[0] == pytest.approx(expected, abs=0.15)


@pytest.mark.filterwarnings("ignore:builtin type")
def test_an_edit_of_an_environment_object_holds_in_its_copies_and_in_a_worker():
    lander, cheetah = gym.make("LunarLander-v3"), gym.make("HalfCheetah-v5")
    lander.reset(seed=0)
    factories = as_factory(lander), as_factory(cheetah)
    lander.unwrapped.gravity, cheetah.unwrapped.model.opt.gravity[2] = -1, -2
    for make_lander, make_cheetah in (factories, cloudpickle.loads(cloudpickle.dumps(factories))):
        twins = make_lander(), make_cheetah()
        for twin in twins:
            twin.reset(seed=0)
            twin.step(twin.action_space.sample())
        assert twins[0].unwrapped.world.gravity[1] == -1
        assert twins[1].unwrapped.model.opt.gravity[2] == -2
        assert twins[1].unwrapped.model is not cheetah.unwrapped.model


class Nested(Counter):
    def step(self, action):
        return *super().step(action)[:4], {"stats": {"cost": 2}, "a.b": 3}


def test_a_dotted_key_names_a_value_in_a_nested_info(tmp_path):
    keys = ("env.log_info.stats.cost=sum", "env.log_info.a.b=last")
    result = train(make_config(*SHORT, *keys, env=Nested), tmp_path)
    assert result["eval"]["info"] == {"stats.cost": 10, "a.b": 3}


class Licensed(Counter):
    is_open = False

    def __init__(self):
        super().__init__()
        if Licensed.is_open:
            raise OSError("the licence is in use")
        Licensed.is_open = True

    def close(self):
        Licensed.is_open = False


def test_a_simulator_with_one_copy_trains_or_is_refused_at_the_start(tmp_path):
    single = (*SHORT, "env.num_envs=1")
    assert train(make_config(*single, env=Licensed), tmp_path / "a")["eval"]["mean"] == 5
    with pytest.raises(InputError, match=r"licence is in use.*Leave eval\.every_steps out"):
        train(make_config(*single, "eval.every_steps=32", env=Licensed), tmp_path / "b")
    assert not (tmp_path / "b").exists()


def register_counter():
    gym.register("Counter-v0", Counter)


def test_an_id_from_a_packages_entry_point_is_found(monkeypatch):
    plugin = EntryPoint("Toys", f"{__name__}:register_counter", "gymnasium.envs")
    monkeypatch.setattr(registry, "entry_points", lambda group: [plugin] * (group == plugin.group))
    assert isinstance(registry.make_gym("Toys/Counter-v0").unwrapped, Counter)
    del gym.registry["Toys/Counter-v0"]


class Weighted(Counter):
    def __init__(self, weights: np.ndarray):
        super().__init__(reward=weights.sum())


def test_an_argument_can_be_an_object_and_then_needs_trust(tmp_path, as_another_user):
    weights = "env.kwargs.weights={_target_:numpy.array,_args_:[[1,2]]}"
    assert train(make_config(*SHORT, weights, env=Weighted), tmp_path / "a")["eval"]["mean"] == 15
    func = "{_target_:operator.mul,_partial_:true,_args_:[0]}"
    wrappers = f"env.wrappers=[{{_target_:gymnasium.wrappers.TransformReward,func:{func}}}]"
    assert train(make_config(*SHORT, wrappers), tmp_path / "b")["eval"]["mean"] == 0
    as_another_user()
    with pytest.raises(InputError, match=r"operator\.mul.*trust=True"):
        load_agent(tmp_path / "b")


class WindowOnly(Counter):
    def __init__(self, render_mode=None):
        super().__init__()
        assert render_mode in (None, "human")


def test_a_video_of_an_environment_with_only_a_window_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot render with render_mode=rgb_array"):
        train(make_config("eval.video=true", env=WindowOnly), tmp_path)


class Quits(Counter):
    def step(self, action):
        sys.exit(0)


def test_an_environment_that_exits_fails_the_run(tmp_path):
    with pytest.raises(TrainingError, match=r"Quits failed after step 0: it called sys\.exit\(0\)"):
        train(make_config(env=Quits), tmp_path)
    assert summary(tmp_path)["status"] == "failed"
    with pytest.raises(InputError, match=r"at its start: it called sys\.exit"):
        train(make_config(env=lambda: sys.exit(0)), tmp_path / "other")


class CannotClose(Counter):
    def close(self):
        raise OSError("gone")


def test_a_failed_close_loses_nothing(tmp_path, capsys):
    assert train(make_config(*SHORT, env=CannotClose), tmp_path)["eval"]["mean"] == 5
    assert "close() raised OSError('gone')" in capsys.readouterr().err


def lazy_encoder(space):
    return torch.nn.Sequential(torch.nn.LazyLinear(4), torch.nn.Tanh())


def test_an_encoder_with_lazy_layers_trains(tmp_path):
    config = make_config(*SHORT, f"network._target_={__name__}.lazy_encoder")
    assert train(config, tmp_path)["status"] == "finished"
    with open_trainer(config) as trainer:
        assert trainer.agent.value_encoder[0].in_features == 4


def test_another_factory_gets_none_of_the_saved_arguments(tmp_path):
    train(toy_config("Counter", *SHORT, "env.kwargs.length=2", reward=3), tmp_path)
    same, other = (
        load_agent(tmp_path, trust=True, env=e).make_env() for e in (Counter, partial(Counter))
    )
    assert [(env.length, env.reward) for env in (same, other)] == [(2, 3), (5, 1)]


class Costly(Counter):
    """As Safety-Gymnasium's, whose step also returns a cost."""

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward, 0.25, *rest


@pytest.mark.parametrize("wrappers", ["[]", "[gymnasium.wrappers.FlattenObservation]"])
def test_a_cost_that_a_step_returns_is_in_info(wrappers):
    config = make_config("env.log_info.cost=sum", f"env.wrappers={wrappers}", env=Costly)
    with closing(build_envs(config.env, [0])) as envs:
        assert envs.step(torch.tensor([0])).stats.tolist() == [[1, 0.25]]


class Levels(Counter):
    episodes = 0

    def reset(self, **arguments):
        self.episodes += 1
        return super().reset(**arguments)


@pytest.mark.parametrize(("env", "is_told"), [(Levels, True), (Counter, False)])
def test_a_resumed_run_is_told_what_a_replay_cannot_restore(env, is_told, capsys):
    config = make_config(env=partial(env, length=2)).env
    with closing(build_envs(config, [0])) as envs, closing(build_envs(config, [0])) as resumed:
        for _ in range(7):
            envs.step(torch.tensor([0]))
        assert resumed.load_state_dict(envs.state_dict()) == []
    message = capsys.readouterr().err
    assert ("keeps Levels.episodes from one episode to the next" in message) == is_told
    assert ("state_dict" in message) == is_told
