"""`network.smooth_choices`: neighbouring values of a wide choice share terms."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from rlgrad import make_config, train
from rlgrad.inference.export import to_onnx
from rlgrad.inference.load import load_trained
from rlgrad.nets.heads import apply_temperature, policy_head


class Guess(gym.Env):
    """Shows a number, and pays for naming one near it."""

    observation_space = Box(0, 1, (1,))
    action_space = Discrete(400)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number = self.np_random.random(1, np.float32)
        return self.number, {}

    def step(self, action):
        return self.number, -abs(action / 400 - self.number.item()), True, False, {}


def head(space, smooth=True):
    torch.manual_seed(0)
    return policy_head(4, space, 1, False, smooth=smooth)


def test_it_starts_uniform_and_rewarding_one_value_raises_its_neighbours():
    layer = head(Discrete(200))
    before = layer(torch.zeros(1, 4), None).log_probs[0]
    torch.testing.assert_close(before.exp(), torch.full((200,), 1 / 200))
    (-before[50]).backward()
    torch.optim.SGD(layer.parameters(), lr=0.01).step()
    gains = layer(torch.zeros(1, 4), None).log_probs[0] - before
    assert gains[50] > gains[52] > gains[60] > gains[90]
    assert gains[52] > 0.3 * gains[50] > 0 > gains[190]


def test_only_the_wide_elements_get_terms_and_each_its_own():
    layer = head(MultiDiscrete([3, 30, 30, 5, 40]))
    terms = layer.smooth(100 * torch.ones(1, 4), torch.zeros(1, 108))[0].split([3, 30, 30, 5, 40])
    assert [bool(part.any()) for part in terms] == [False, True, True, False, True]
    assert not torch.allclose(terms[1], terms[2])


@pytest.mark.parametrize(("count", "smooth"), [(19, True), (500, False)])
def test_a_narrow_or_a_stored_choice_has_only_its_own_logits(count, smooth):
    assert list(head(Discrete(count), smooth).state_dict()) == ["logits.weight", "logits.bias"]


def test_half_the_temperature_squares_the_probabilities():
    layer = head(Discrete(50))
    features = 50 * torch.randn(3, 4)
    doubled = 2 * layer(features, None).logits
    apply_temperature(layer, 0.5)
    torch.testing.assert_close(layer(features, None).logits, doubled)


def test_extreme_features_give_a_distribution_that_obeys_its_mask():
    mask = (torch.arange(500) % 7 == 3).expand(64, -1)
    policy = head(Discrete(500))(1e5 * torch.randn(64, 4), mask)
    assert policy.entropy().isfinite().all()
    assert (policy.mode() % 7 == 3).all()


def test_a_quantity_is_learned_from_few_tries_of_each_value_and_is_exported(tmp_path):
    short = ("train.total_steps=3072", "algo.horizon=32", "eval.episodes=100", "eval.greedy=false")
    assert train(make_config(*short, env=Guess), tmp_path)["eval"]["mean"] > -0.12  # random: -0.33

    trained = load_trained(tmp_path, None, trust=True, builds_env=False)
    session = onnxruntime.InferenceSession(to_onnx(trained).SerializeToString())
    obs = torch.linspace(0, 1, 5)[:, None]
    (probabilities,) = session.run(["probabilities"], {"observation": obs.numpy()})
    expected = trained.agent(obs)[0].log_probs.exp().detach()
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)
