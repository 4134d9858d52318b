"""A `Sequence` of items is padded to a fixed number of rows."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Sequence, Tuple

from rlgrad import InputError, TrainingError, make_config
from rlgrad.envs.make import build_envs
from rlgrad.envs.sequences import Sequences
from rlgrad.envs.spec import EnvSpaces

FORMS = {
    "alone": (lambda space: space, lambda jobs: jobs),
    "dict": (lambda space: Dict(jobs=space, t=Discrete(2)), lambda jobs: {"jobs": jobs, "t": 0}),
    "tuple": (lambda space: Tuple([Discrete(2), space]), lambda jobs: (0, jobs)),
}


class Queue(gym.Env):
    """Each action takes that job out, and pays its first number."""

    def __init__(self, form="alone", stack=True, count=3, grows=False):
        self.form, self.stack, self.count, self.grows = form, stack, count, grows
        self.observation_space = FORMS[form][0](Sequence(Box(1, 9, (2,)), stack=stack))
        self.action_space = Discrete(4)

    def observe(self):
        return FORMS[self.form][1](self.jobs if self.stack else tuple(self.jobs))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.jobs = self.np_random.integers(1, 9, (self.count, 2)).astype(np.float32)
        return self.observe(), {}

    def step(self, action):
        reward = self.jobs[action, 0]
        self.jobs = np.tile(self.jobs, (2, 1)) if self.grows else np.delete(self.jobs, action, 0)
        return self.observe(), reward, not len(self.jobs), False, {}


def queues(*settings, **options):
    return closing(build_envs(make_config(*settings, env=partial(Queue, **options)).env, [0, 1]))


@pytest.mark.parametrize("stack", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_items_are_padded_and_only_those_present_can_be_picked(form, stack):
    with queues(form=form, stack=stack) as envs:
        game = envs.first_env.unwrapped
        names = [part.name.rpartition(".")[2] for part in envs.converter.parts]
        for left in (3, 2, 1, 3):
            items = envs.obs[names.index("items")][0].numpy()
            assert items.tolist() == game.jobs.tolist() + [[0, 0]] * (4 - left)
            assert envs.obs[names.index("mask")][0].tolist() == [1] * left + [0] * (4 - left)
            assert envs.mask.sum(1).tolist() == [left, left]
            envs.step(torch.tensor([0, left - 1]))
        spaces = EnvSpaces.from_saved(envs.spaces.saved())
        assert spaces == envs.spaces
        padded = spaces.sequences.padded(game.observe())
        assert spaces.observation_space.contains(padded)
        np.testing.assert_equal(spaces.sequences.padded(padded), padded)
        np.testing.assert_equal(spaces.sequences.raw(padded), game.observe())


def test_a_padded_episode_is_restored():
    with queues() as envs, queues("env.processes=2") as others:
        envs.step(torch.tensor([1, 2]))
        assert others.load_state_dict(envs.state_dict()) == []
        assert torch.equal(others.observe(), envs.observe())


def test_too_many_items_name_the_setting():
    with queues(grows=True) as envs, pytest.raises(TrainingError, match=r"6 items.*env.max_items"):
        envs.step(torch.tensor([0, 0]))


def test_a_limit_is_asked_for_unless_the_action_picks_an_item():
    items = Sequence(Box(0, 1, (2,)))
    for spaces in ((items, Box(0, 1)), (Tuple([items, items]), Discrete(3))):
        with pytest.raises(InputError, match=r"Add env\.max_items"):
            Sequences.of(*spaces, None)
    stated = Sequences.of(items, Discrete(3), 7)
    assert stated.action_mask(stated.padded(())) is None
    assert stated.padded(())["items"].shape == (7, 2)


def test_a_stated_limit_masks_nothing():
    with queues("env.max_items=6") as envs:
        assert envs.obs[0].shape == (2, 6, 2)
        assert envs.mask.all()
