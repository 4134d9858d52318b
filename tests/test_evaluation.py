from contextlib import closing

import pytest
import torch

from rlgrad import make_config, train
from rlgrad.assembly import build_agent, build_evaluation_envs
from rlgrad.evaluation import evaluate
from tests.helpers import toy_config


def evaluation_of(config, seed=0, policy_bias=None):
    with closing(build_evaluation_envs(config)) as envs:
        agent = build_agent(config, envs, has_values=False)
        if policy_bias:
            agent.policy_head.logits.bias.data = torch.tensor(policy_bias)
        return evaluate(agent, envs, config.eval, seed)


@pytest.mark.parametrize("episodes", [1, 7, 8, 21])
def test_exactly_the_episodes_asked_for(episodes):
    assert (
        len(evaluation_of(toy_config("ShortOrLong", f"eval.episodes={episodes}")).returns)
        == episodes
    )


def test_short_episodes_are_not_favoured():
    # Half are long. Of the first 200 to finish, almost none would be.
    result = evaluation_of(toy_config("ShortOrLong", "env.num_envs=200", "eval.episodes=200"))
    assert result.returns.count(50) == pytest.approx(100, abs=20)


def test_the_same_seed_gives_the_same_returns():
    config = make_config("env=cartpole")
    assert evaluation_of(config, 1) == evaluation_of(config, 1) != evaluation_of(config, 2)


def test_greedy_takes_the_most_likely_action():
    # Always pushing one way drops the pole within 11 steps; a 52:48 coin lasts longer.
    def longest(greedy):
        config = make_config(f"eval.greedy={greedy}")
        return max(evaluation_of(config, policy_bias=[0.1, 0.0]).returns)

    assert longest(greedy=True) <= 11 < longest(greedy=False)


def test_an_endless_episode_stops_at_the_cap_and_says_so(tmp_path, capsys):
    overrides = ("train.total_steps=8", "eval.episodes=11", "eval.max_episode_steps=30")
    result = train(toy_config("Counter", *overrides, ending="never"), tmp_path)["eval"]
    assert (result["returns"], result["capped"]) == ([30] * 11, 11)
    assert "11 of them stopped at the cap, eval.max_episode_steps=30" in capsys.readouterr().out


def test_an_episode_that_ends_at_the_cap_is_not_capped():
    assert evaluation_of(toy_config("Counter", "eval.max_episode_steps=5")).capped == 0
