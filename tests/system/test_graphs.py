"""Training that stays on a device, and its graphs, on the pretend GPU."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch

from rlgrad import make_config
from rlgrad.algos.schedules import Schedules, scheduled
from rlgrad.envs.host import subproc
from rlgrad.envs.host.group import ALL, EVEN, ODD
from rlgrad.replay import cuda
from rlgrad.replay.replayer import Replayer
from rlgrad.training import build
from rlgrad.training.build import resolve_hardware
from rlgrad.training.evaluation import evaluate
from tests.helpers import open_trainer
from tests.research_envs import Aim, Predicting
from tests.simulators import Drift
from tests.space_envs import Everything
from tests.system.device_cases import Recordable
from tests.system.pretend_gpu import DEVICE, pretend_gpu, pretend_graphs
from tests.toy_envs import Dot

SMALL = ("device=mps", "env.num_envs=4", "network.hidden=[4]", "algo.epochs=1", "algo.horizon=2")
FALLING = ("algo.clip_schedule=linear", "algo.clip=0.02", "optimizer.lr=0.03")


class Counting(Recordable):
    calls = 0

    def step(self, actions):
        self.calls += 1
        self.position = self.position + 0.01 * self.calls
        return super().step(actions)


def train_for(updates, *settings, env=None, after_update=None):
    """The weights, the names of what ended up replayed, and the launches of the last update."""
    steps = f"train.total_steps={8 * updates}"
    env = env or partial(Drift, 4, "mps")
    config = make_config(*SMALL, *FALLING, "algo.minibatch_size=4", steps, *settings, env=env)
    with pretend_gpu(), pretend_graphs() as replays, open_trainer(config) as trainer:
        while not trainer.done:
            replays.clear()
            trainer.advance()
            if after_update:
                after_update(trainer)
        weights = torch.cat([p.detach().cpu().flatten() for p in trainer.agent.parameters()])
    functions = trainer.replayer.functions
    replayed = {
        name for name in functions if functions[name].replays and not functions[name].reason
    }
    return weights, replayed, replays.total()


@pytest.mark.parametrize("is_discrete", [False, True])
def test_the_waits_grow_neither_with_the_horizon_nor_with_the_minibatches(is_discrete):
    def waits(*settings):
        env = partial(Drift, 4, "mps", is_discrete)
        config = make_config(*SMALL, "env.log_info.error=mean", *settings, env=env)
        with pretend_gpu() as record, open_trainer(config) as trainer:
            trainer.advance()
            record.waits = 0
            trainer.advance()
            assert trainer.rollout.packed_obs.device == DEVICE
            return record.waits

    assert waits() == waits("algo.horizon=6", "algo.epochs=2", "algo.minibatch_size=8") <= 20


def test_the_agent_follows_a_simulator_to_its_device():
    config = make_config(env=Drift)
    for name in ("mps", "cpu"):
        assert (
            resolve_hardware(config, torch.nn.Linear(1, 1), torch.device(name)).device.name == name
        )


def test_the_memory_is_checked_on_the_simulators_device():
    config = make_config(env=partial(Drift, 4, "mps"))
    on_mps = mock.patch.object(build.hardware, "choose_device", return_value=("mps", "fp32"))
    with pretend_gpu(), on_mps, open_trainer(config):
        assert build.check_fits.call_args.args[0].device.name == "mps"


def test_ten_updates_by_replay_give_the_plain_weights_unless_a_float_is_frozen(monkeypatch):
    plain, replayed, _ = train_for(10, "device.cuda_graphs=false")
    assert not replayed
    weights, replayed, _ = train_for(10)
    assert replayed >= {"acting", "a step's values", "the targets", "the whole epoch"}
    assert torch.equal(weights, plain)

    def as_a_float(self, start, schedule):
        return scheduled(start, schedule, self._remaining, 0)

    monkeypatch.setattr(Schedules, "weight", as_a_float)
    assert not torch.allclose(train_for(10, "device.replay=true")[0], plain, atol=1e-4)


@pytest.mark.parametrize("is_discrete", [False, True])
def test_a_rollout_and_an_epoch_are_one_launch_each(is_discrete):
    env = partial(Recordable, 4, "mps", is_discrete)
    settings = ("algo.epochs=2", "env.log_info.error=mean")
    plain, *_ = train_for(7, *settings, "device.replay=false", env=env)
    weights, replayed, launches = train_for(7, *settings, env=env)
    assert torch.equal(weights, plain)
    assert {"the whole rollout", "the whole epoch"} <= replayed
    assert launches <= 7  # the rollout, two kinds of values, and each epoch with its targets


def blow(trainer):
    if trainer.steps == 48:
        trainer.collector.envs.call("set_wind", [0.3], {})


def reset(trainer):
    if trainer.steps == 40:
        trainer.collector.restart(1, np.ones(4, int))


@pytest.mark.parametrize(
    ("kind", "change", "is_replayed"),
    [(Counting, None, False), (Recordable, blow, False), (Recordable, reset, True)],
)
def test_a_simulators_graph_never_misses_a_change(kind, change, is_replayed):
    options = {"env": partial(kind, 4, "mps"), "after_update": change}
    weights, replayed, _ = train_for(8, **options)
    assert torch.equal(weights, train_for(8, "device.replay=false", **options)[0])
    assert ("the whole rollout" in replayed) == is_replayed


@pytest.mark.parametrize(
    ("settings", "env", "learning"),
    [
        ([], Dot, "the whole epoch"),
        (["network=gru", "network.memory_size=2"], None, None),
        (["algo.max_kl=1"], None, None),
        (["optimizer=rmsprop"], None, "the gradient step"),
        ([{"algo._target_": Predicting}], None, "the gradient step"),
    ],
    ids=["cnn", "gru", "max_kl", "an optimizer that is not fused", "a subclass"],
)
def test_whatever_cannot_be_captured_runs_plainly(settings, env, learning):
    plain, *_ = train_for(6, *settings, "device.replay=false", env=env)
    weights, replayed, _ = train_for(6, *settings, env=env)
    assert torch.equal(weights, plain)
    assert "acting" in replayed
    assert replayed & {"the whole epoch", "the gradient step"} == {learning} - {None}


def test_an_evaluation_acts_by_a_graph(monkeypatch):
    monkeypatch.setattr("rlgrad.training.evaluation._PLAIN_STEPS", 1)
    results = []
    for mode in ("auto", "false"):
        settings = ("eval.episodes=4", "eval.greedy=false", f"device.replay={mode}")
        config = make_config(*SMALL, *settings, env=partial(Drift, 4, "mps"))
        with pretend_gpu(), pretend_graphs() as replays, open_trainer(config) as trainer:
            results.append(evaluate(trainer.agent, trainer.config).returns)
        assert bool(replays) == (mode == "auto")
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Aim, ["train.max_episode_steps=3", "env.num_envs=5", "device.replay=false"]),
        (Everything, ["train.max_episode_steps=1", "env.num_envs=4"]),
        (Dot, ["env.num_envs=7"]),
    ],
)
def test_stepping_in_halves_changes_no_result(env, settings, monkeypatch):
    monkeypatch.setattr(subproc, "_MANY_PROCESSES", 2)
    monkeypatch.setattr(subproc, "_LARGE_SHARE", 2)

    def play(processes):
        own = (*SMALL, "algo.horizon=4", f"env.processes={processes}", *settings)
        with pretend_gpu(), pretend_graphs(), open_trainer(make_config(*own, env=env)) as trainer:
            envs = trainer.collector.envs
            with mock.patch.object(envs, "send", wraps=envs.send) as send:
                episodes = [trainer.advance()[0] for _ in range(4)]
            tensors = trainer.rollout.tensors() | trainer.agent.state_dict()
            turns = {call.kwargs.get("turn", ALL) for call in send.call_args_list}
            return turns, episodes, {name: x.cpu() for name, x in tensors.items()}

    whole, halves = play(1), play(2)
    assert EVEN not in whole[0]
    assert {EVEN, ODD} <= halves[0]
    assert halves[1] == whole[1]
    torch.testing.assert_close(halves[2], whole[2], rtol=0, atol=0)


def wrapped(function):
    replayer = Replayer(torch.nn.Identity(), DEVICE)
    replayer.begin_update(0)
    return replayer.wrap("adding", function)


@pytest.mark.parametrize("fault", ["a wrong graph", "a failed capture"])
def test_a_graph_that_is_wrong_or_fails_changes_nothing(fault, capsys):
    def record(work, generators):
        result = work()
        if fault == "a failed capture":
            raise RuntimeError("called a synchronizing CUDA operation")
        return lambda: None, result

    with pretend_gpu(), pretend_graphs(), mock.patch.object(cuda, "record", record):
        total = torch.zeros(1).to("mps")
        add = wrapped(lambda x: total.add_(x).clone())
        for number in range(1, 8):
            result = add(torch.full((1,), float(number)).to("mps"))
        assert result.item() == sum(range(1, 8))
    assert capsys.readouterr().err.count("No CUDA graph for adding") == 1


def test_an_argument_is_read_in_place_until_it_moves_and_is_never_overwritten():
    with pretend_gpu() as kernels, pretend_graphs():
        first, second, total = (torch.full((2,), x).to("mps") for x in (1.0, 10.0, 0.0))
        add = wrapped(lambda x, total: total.add_(x).sum())
        for _ in range(3):
            add(first, total)
        kernels.used.clear()
        add(first, total)
        assert not kernels.used[torch.ops.aten.copy_.default]
        other = total.clone()
        assert [add(x, other).item() for x in (second, first, second)] == [28, 30, 50]
        assert [x[0].item() for x in (first, second, total, other)] == [1, 10, 4, 25]
