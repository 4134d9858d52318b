"""`network=set`: any number of like items, in any order."""

from dataclasses import replace
from functools import cache

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

from rlgrad import InputError, load_agent, make_config, resume, train
from rlgrad.envs.spec import EnvSpaces
from rlgrad.inference.export import to_onnx
from rlgrad.inference.load import load_trained
from rlgrad.nets.items import Items, mismatch
from rlgrad.training.agents import build_agent
from tests.helpers import assert_same_run
from tests.training.test_resume import stop_after

SHORT = ("network=set", "algo.horizon=32", "eval.episodes=0")


class Nearest(gym.Env):
    """Shows a goal and some points. Picking the highest point pays, or the lowest if so told."""

    def __init__(self, slots=6, form="padded"):
        self.slots = slots
        self.form = form
        self.action_space = Discrete(slots)
        parts = {"points": Sequence(Box(0, 1, (2,)), stack=True)}
        if form == "padded":
            parts = {"points": Box(0, 1, (slots, 2)), "action_mask": MultiBinary(slots)}
        self.observation_space = Dict(wants_low=Discrete(2), **parts)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = self.np_random.integers(2, self.slots + 1)
        points = self.np_random.random((count, 2), np.float32)
        self.obs = {"wants_low": self.np_random.integers(2), "points": points}
        self.gains = (points[:, 0] - 0.5) * (1 - 2 * self.obs["wants_low"])
        if self.form == "padded":
            self.obs["points"] = np.pad(points, ((0, self.slots - count), (0, 0)))
            self.obs["action_mask"] = (np.arange(self.slots) < count).astype(np.int8)
        return self.obs, {}

    def step(self, action):
        return self.obs, float(self.gains[action] - self.gains.max()), True, False, {}


@cache
def config_of(*overrides):
    return make_config("env=CartPole-v1", "network=set", *overrides)


def table(slots=5):
    return Box(-9, 9, (slots, 3))


def spaces_of(slots=5, actions=None):
    parts = {"jobs": table(slots), "jobs_mask": MultiBinary(slots), "time": Box(0, 1, (2,))}
    return EnvSpaces(Dict(parts), actions or Discrete(slots))


def agent_of(spaces, *overrides):
    """With weights and statistics that tell one item from another."""
    agent = build_agent(config_of(*overrides), spaces, has_values=True)
    for parameter in agent.parameters():
        parameter.data.normal_(std=0.2)
    shown = agent.converter.pack([torch.rand(9, *p.shape).round() for p in agent.converter.parts])
    for normalizer, part in agent.inputs.normalized_parts(shown):
        normalizer.observe(part)
    return agent


@pytest.mark.parametrize("more", [(), ("network.shared=true",), ("network.memory=gru",)])
@settings(max_examples=10)
@given(seed=st.integers(0, 2**31), count=st.integers(1, 5), slots=st.integers(5, 9))
def test_order_padding_and_slots_change_neither_an_items_probability_nor_the_value(
    more, seed, count, slots
):
    torch.manual_seed(seed)
    agent = agent_of(spaces_of(), *more)
    jobs = torch.randn(count, 3)
    results = []
    for size in (5, slots):
        places = torch.randperm(size)[:count]
        rows = (1e6 * torch.randn(size, 3)).index_copy(0, places, jobs)
        mask = torch.zeros(size).index_fill(0, places, 1)
        policy, value = agent.with_slots(size)([rows[None], mask[None], torch.ones(1, 2)])
        results.append((policy.log_probs[0, places].exp(), value))
    torch.testing.assert_close(*results)
    assert results[0][0].sum().item() == pytest.approx(1)


def test_the_statistics_are_those_of_the_items_in_all_slots_without_the_padding():
    agent = build_agent(config_of(), spaces_of(), has_values=False)
    rows = torch.full((2, 5, 3), 1000.0)
    rows[0, 0] = 1
    rows[1, 4] = 3
    obs = agent.converter.pack([rows, rows[:, :, 0] < 9, torch.zeros(2, 2)])
    (_, samples), _ = agent.inputs.normalized_parts(obs)
    assert samples.tolist() == [[[1, 1, 1]], [[3, 3, 3]]]


def test_an_empty_set_has_a_finite_policy_and_value():
    agent = agent_of(spaces_of())
    policy, value = agent(agent.converter.blank(1))
    assert (policy.entropy() + value).isfinite().all()


def test_without_a_mask_a_row_of_zeros_is_padding_but_may_still_be_picked():
    agent = agent_of(EnvSpaces(table(), Discrete(5)))
    rows = torch.cat([torch.rand(1, 2, 3), torch.zeros(1, 6, 3)], 1)
    policy, value = agent(rows[:, :5])
    torch.testing.assert_close(agent.with_slots(8)(rows)[1], value)
    assert policy.log_probs.exp().min() > 0


def test_only_the_elements_with_a_value_for_each_slot_pick_whatever_the_later_slots():
    actions = Tuple([MultiDiscrete([7, 5, 30]), Box(0, 1, (2,)), Discrete(5, start=1)])
    agent = agent_of(spaces_of(actions=actions))
    wider = agent.with_slots(7)
    assert wider.spaces.action_space[0] == MultiDiscrete([7, 7, 30])
    assert wider.spaces.action_space[2] == Discrete(7, start=1)
    assert wider.with_slots(5).spaces.action_space == actions

    rows = torch.randn(1, 7, 3)
    mask = torch.tensor([[1, 1, 1, 0, 0, 0, 0]])
    ours = agent([rows[:, :5], mask[:, :5], torch.ones(1, 2)])[0]
    theirs = wider([rows, mask, torch.ones(1, 2)])[0]
    assert (ours.choices.log_probs[0].exp() > 0).sum(1).tolist() == [7, 3, 30, 3]
    torch.testing.assert_close(ours.choices.log_probs.exp(), theirs.choices.log_probs.exp())
    torch.testing.assert_close(ours.numbers.mean, theirs.numbers.mean)


def test_an_agent_with_more_slots_follows_the_weights_and_the_temperature():
    agent = agent_of(spaces_of())
    wider = agent.with_slots(6)
    obs = [torch.randn(1, 6, 3), torch.ones(1, 6), torch.ones(1, 2)]
    doubled = 2 * wider(obs)[0].logits
    agent.set_temperature(0.5)
    torch.testing.assert_close(wider(obs)[0].logits, doubled)


def test_an_action_that_picks_nothing_keeps_its_size():
    spaces = spaces_of()
    network = config_of("network.picks_items=false").network
    assert mismatch(spaces, network, spaces_of(8, Discrete(5))) is None
    assert "action_space" in mismatch(spaces, network, spaces_of(8))
    assert mismatch(spaces, config_of().network, spaces_of(8)) is None


@pytest.mark.parametrize(
    ("names", "more", "mask", "flags"),
    [
        (["action_mask"], (), "action_mask", ()),
        (["action_mask", "mask"], (), "mask", ("action_mask",)),
        (["jobs_mask", "mask"], (), "jobs_mask", ()),
        (["is_urgent"], (), None, ()),
        (["exists", "action_mask"], ("network.item_mask=exists",), "exists", ("action_mask",)),
    ],
)
def test_the_mask_is_found_by_its_name(names, more, mask, flags):
    parts = Dict(jobs=table(), **dict.fromkeys(names, MultiBinary(5)))
    items = Items.of(EnvSpaces(parts, Discrete(5)), config_of(*more).network)
    assert (items.mask, items.flags) == (mask, flags)


@pytest.mark.parametrize(
    ("spaces", "more", "message"),
    [
        (EnvSpaces(Box(0, 1, (4,)), Discrete(2)), (), "or use network=auto"),
        (EnvSpaces(Dict(a=table(), b=table()), Discrete(2)), (), "network.items=a"),
        (spaces_of(), ("network.items=job",), "no table 'job'.*jobs"),
        (spaces_of(), ("network.item_mask=time",), "no 'time' with 5 flags"),
        (spaces_of(), ("network.item_hidden=[]",), "item_hidden is empty"),
        (spaces_of(), ("network.policy_keys=time",), "Add it to network.policy_keys"),
        (replace(spaces_of(), frame_stack=2), (), "env.frame_stack"),
    ],
)
def test_what_cannot_be_read_as_a_set_is_refused(spaces, more, message):
    with pytest.raises(InputError, match=message):
        build_agent(config_of(*more), spaces, has_values=True)


@pytest.mark.parametrize("algo", ["ppo", "reinforce"])
def test_a_set_survives_resuming(algo, tmp_path):
    env = ("env=gym", f"env._target_={__name__}.Nearest", "env.num_envs=2")
    config = make_config(*env, *SHORT, f"algo={algo}", "train.total_steps=192")
    train(config, tmp_path / "whole")
    stop_after(2, config, tmp_path / "broken")
    resume(tmp_path / "broken")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.fixture(scope="module", params=["padded", "sequence"])
def learned(request, tmp_path_factory):
    """A run with 6 slots, and the form of its observations."""
    run = tmp_path_factory.mktemp(request.param)
    env = ("env=gym", f"env._target_={__name__}.Nearest", f"env.kwargs.form={request.param}")
    train(make_config(*env, *SHORT, "train.total_steps=3072", "eval.greedy=true"), run)
    return run, request.param


def test_an_agent_acts_well_with_more_slots_on_one_observation_or_a_batch(learned):
    run, form = learned
    agent = load_agent(run, trust=True)
    envs = [Nearest(15, form) for _ in range(40)]
    observations = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)]
    actions = [agent.act(obs) for obs in observations]
    assert max(actions) >= 6
    regrets = [env.step(action)[1] for env, action in zip(envs, actions, strict=True)]
    assert np.mean(regrets) > -0.05  # random play has -0.37
    assert agent.act(observations).tolist() == actions


def test_an_export_with_more_slots_acts_as_the_agent_does(learned):
    run, form = learned
    trained = load_trained(run, None, trust=True, builds_env=False)
    wider = trained._replace(agent=trained.agent.with_slots(15))
    session = onnxruntime.InferenceSession(to_onnx(wider).SerializeToString())
    agent = load_agent(run, trust=True)
    for seed in range(10):
        obs = Nearest(15).reset(seed=seed)[0]
        points = obs["points"]
        mask = obs["action_mask"].astype(np.int64)
        given = Nearest(15, form).reset(seed=seed)[0]
        inputs = {"observation.wants_low": obs["wants_low"]}
        if form == "padded":
            inputs |= {"observation.points": points, "observation.action_mask": mask}
        else:
            inputs |= {"observation.points.items": points, "observation.points.mask": mask}
            inputs["action_mask"] = mask != 0
        (action,) = session.run(["action"], {k: np.asarray(v)[None] for k, v in inputs.items()})
        assert action.item() == agent.act(given)


def test_an_evaluation_may_have_more_slots(tmp_path):
    env = ("env=gym", f"env._target_={__name__}.Nearest", "eval.env.kwargs.slots=15")
    config = make_config(*env, *SHORT[:2], "train.total_steps=256", "eval.episodes=8")
    assert train(config, tmp_path)["eval"]["mean"] < 0
