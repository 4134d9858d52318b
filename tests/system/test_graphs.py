"""Training that stays on a device, and its graphs, on the pretend GPU."""

from functools import partial

import pytest
import torch
from rlgrad.system.graphs import Captured

from rlgrad import make_config
from rlgrad.algos.learner import Learner
from rlgrad.algos.schedules import scheduled
from rlgrad.system import graphs
from rlgrad.training.build import resolve_hardware
from tests.helpers import open_trainer
from tests.research_envs import Predicting
from tests.simulators import Drift
from tests.system.pretend_gpu import DEVICE, pretend_gpu, pretend_graphs
from tests.toy_envs import Dot

SMALL = ("device=mps", "env.num_envs=4", "network.hidden=[4]", "algo.epochs=1", "algo.horizon=2")
FALLING = ("algo.clip_schedule=linear", "algo.clip=0.02", "optimizer.lr=0.03")


def weights_after(updates, *settings, env=None):
    steps = f"train.total_steps={8 * updates}"
    env = env or partial(Drift, 4, "mps")
    config = make_config(*SMALL, *FALLING, "algo.minibatch_size=4", steps, *settings, env=env)
    with pretend_gpu(), pretend_graphs() as replays, open_trainer(config) as trainer:
        while not trainer.done:
            trainer.advance()
        weights = torch.cat([p.detach().cpu().flatten() for p in trainer.agent.parameters()])
    return weights, len(replays)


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


def test_twenty_updates_by_replay_give_the_plain_weights_unless_a_float_is_frozen(monkeypatch):
    plain, _ = weights_after(20, "device.cuda_graphs=false")
    replayed, count = weights_after(20, "device.cuda_graphs=auto")
    assert count == 4  # acting, values, targets and the gradient step
    assert torch.equal(replayed, plain)

    def as_a_float(self, start, schedule):
        return scheduled(start, schedule, self._remaining, 0)

    monkeypatch.setattr(Learner, "scheduled", as_a_float)
    assert not torch.allclose(weights_after(20, "device.cuda_graphs=true")[0], plain, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "env", "captured"),
    [
        ([], Dot, 3),
        ([], partial(Drift, 4, "mps", is_discrete=True), 4),
        (["network=gru", "network.memory_size=2"], None, 3),
        (["algo.max_kl=1"], None, 3),
        (["optimizer=rmsprop"], None, 2),
        ([{"algo._target_": Predicting}], None, 2),
    ],
    ids=["cnn", "masks", "gru", "max_kl", "an optimizer that is not fused", "a subclass"],
)
def test_whatever_cannot_be_captured_runs_plainly(settings, env, captured):
    plain, _ = weights_after(10, *settings, "device.cuda_graphs=false", env=env)
    replayed, count = weights_after(10, *settings, env=env)
    assert torch.equal(replayed, plain)
    assert count == captured


@pytest.mark.parametrize("fault", ["a frozen value", "a wait"])
def test_a_graph_that_is_wrong_or_fails_changes_nothing(fault, capsys):
    with pretend_gpu(), pretend_graphs():
        total, calls = torch.zeros(1).to("mps"), []

        def add(x):
            total.add_(x * (len(calls) if fault == "a frozen value" else x.item()))
            return total.clone()

        captured = Captured(add, verify=True, state=lambda: [total])
        for number in range(1, 8):
            calls.append(number)
            result = captured(torch.full((1,), float(number)).to("mps"))
        assert result.item() == sum(number**2 for number in range(1, 8))
    assert capsys.readouterr().err.count("add runs without a CUDA graph") == 1


def test_a_cpu_gets_no_graph(monkeypatch):
    monkeypatch.setattr(graphs, "record", None)
    with open_trainer(make_config("device.cuda_graphs=true", "algo.horizon=8")) as trainer:
        assert "loss/total" in trainer.advance()[1]
