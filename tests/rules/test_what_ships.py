"""What is scored is what ships: every way to use a finished agent earns the summary's score."""

import json

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.spaces.utils import flatten

from rlgrad import InputError, load_agent, make_config, resume, train
from rlgrad.cli.eval import main as evaluate
from rlgrad.inference.export import describe_model, to_onnx
from rlgrad.inference.load import load_trained
from rlgrad.training.evaluation import Evaluator
from tests.helpers import checkpoint

ACTIONS = {
    "discrete": spaces.Discrete(3, start=1),
    "box": spaces.Box(-1, 1, (2,)),
    "integers": spaces.Box(0, 6, (1,), np.int64),
    "binary": spaces.MultiBinary(2),
    "dict": spaces.Dict(tool=spaces.MultiDiscrete([2, 3]), force=spaces.Box(0, 2, (1,))),
}


class Habit(gym.Env):
    """It pays for repeating the last action, or for changing it. The agent sees nothing of that."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, kind: str = "discrete", pays_for_change: bool = False):
        self.action_space = ACTIONS[kind]
        self.sign = 1 if pays_for_change else -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.last, self.steps = None, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        now = flatten(self.action_space, action).astype(float)
        change = 0 if self.last is None else abs(now - self.last).sum()
        self.last, self.steps = now, self.steps + 1
        reward = self.sign * change + self.np_random.normal(0, 0.05)
        return np.zeros(1, np.float32), reward, self.steps == 10, False, {}


SHORT = ("train.total_steps=1024", "algo.epochs=1", "eval.episodes=40", "log.quiet=true")


def run(folder, kind="discrete", pays_for_change=False, *settings):
    arguments = {"env.kwargs": {"kind": kind, "pays_for_change": pays_for_change}}
    return train(make_config(*SHORT, arguments, *settings, env=Habit), folder)["eval"]


def mean_return(env, act, episodes=40):
    total = 0
    for seed in range(episodes):
        obs, _ = env.reset(seed=seed)
        for _ in range(10):
            obs, reward, *_ = env.step(act(obs))
            total += reward
    return total / episodes


def exported(folder, space):
    model = to_onnx(load_trained(folder, None, trust=True, builds_env=False))
    onnxruntime.set_seed(0)
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def act(obs):
        names = [output.name for output in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, {"observation": obs[None]}), strict=True))
        if isinstance(space, spaces.Dict):
            return {key: outputs[f"action.{key}"][0].astype(space[key].dtype) for key in space}
        return outputs["action"][0].astype(space.dtype)

    return act, describe_model(model)


@pytest.mark.parametrize(
    ("kind", "pays_for_change"), [*((kind, True) for kind in ACTIONS), ("dict", False)]
)
def test_each_way_to_use_the_agent_earns_the_summarys_score(kind, pays_for_change, tmp_path, call):
    result = run(tmp_path, kind, pays_for_change)
    assert result["greedy"] is not pays_for_change
    margin = 4 * result["std"] * (2 / 40) ** 0.5
    assert (result["mean"] > 2 * margin) == pays_for_change  # so the other way would be noticed

    fresh = json.loads(call(tmp_path, "--json", main=evaluate)[1])
    assert fresh["greedy"] == result["greedy"]
    export, description = exported(tmp_path, ACTIONS[kind])
    assert ("drawn" in description) == pays_for_change
    env = Habit(kind, pays_for_change)
    players = [load_agent(tmp_path).act, load_agent(tmp_path, checkpoint="best").act, export]
    last, best, by_export = (mean_return(env, act) for act in players)
    assert [fresh["mean"], last, by_export] == pytest.approx([result["mean"]] * 3, abs=margin)
    assert (best > margin) == pays_for_change


def test_a_tie_goes_to_greedy_and_the_output_says_so(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(ACTIONS, "discrete", spaces.Discrete(1))
    assert run(tmp_path, "discrete", True, "log.quiet=false")["greedy"]
    assert "over 40 fresh episodes, with greedy actions" in capsys.readouterr().out


@pytest.mark.parametrize("greedy", [True, False])
def test_a_setting_settles_it_and_can_change_on_resuming(greedy, tmp_path):
    assert run(tmp_path, "discrete", greedy, f"eval.greedy={greedy}")["greedy"] is greedy
    assert load_agent(tmp_path).greedy is greedy
    assert resume(tmp_path, "eval.greedy=auto")["eval"]["greedy"] is not greedy
    assert load_agent(tmp_path).greedy is not greedy


def test_a_final_temperature_that_harms_is_left_out(tmp_path):
    run(tmp_path, "box", True, "train.final_temperature=0.01")
    assert checkpoint(tmp_path)["temperature"] == 1


@pytest.mark.parametrize("steps", [64, 1024])
def test_choosing_plays_at_most_a_tenth_of_the_steps(steps, tmp_path, monkeypatch):
    played, play = [], Evaluator.play

    def counted(self, agent, config, *arguments):
        for moment in play(self, agent, config, *arguments):
            played.append(int(moment.step.valid.sum()) * (config.eval.episodes != 40))
            yield moment

    monkeypatch.setattr(Evaluator, "play", counted)
    run(tmp_path, "discrete", False, f"train.total_steps={steps}")
    assert 0 < sum(played) <= steps / 10


@pytest.mark.parametrize("kind", ["discrete", "integers"])
def test_an_observation_that_is_no_number_gets_no_action(kind, tmp_path):
    run(tmp_path, kind, False, "train.total_steps=64", "env.normalize_observations=false")
    agent = load_agent(tmp_path)
    with pytest.raises(InputError, match="holds NaN"):
        agent.act(np.float32([np.nan]))
