from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rlgrad import load_agent, make_config, resume, train
from rlgrad.inference.export import to_onnx
from rlgrad.inference.load import load_trained
from rlgrad.nets.memory import MEMORIES
from rlgrad.nets.sequences import sequence_positions, sequence_starts
from tests.helpers import assert_same_run, collect, open_trainer, toy_config
from tests.space_envs import Recall
from tests.training.test_resume import stop_after


def test_a_sequence_ends_with_its_episode_at_a_gap_and_at_its_length():
    last = torch.zeros(7, 2, dtype=torch.bool)
    last[1, 0] = True
    steps = [(0, 0), (1, 0), (2, 0), (3, 0), (4, 0), (5, 0), (0, 1), (1, 1), (3, 1)]
    starts = sequence_starts(torch.tensor([2 * t + slot for t, slot in steps]), last, 3)
    assert starts.int().tolist() == [1, 0, 1, 0, 0, 1, 1, 0, 1]
    sequences, positions = sequence_positions(starts)
    assert sequences.tolist() == [0, 0, 1, 1, 1, 2, 3, 3, 4]
    assert positions.tolist() == [0, 1, 0, 1, 2, 0, 0, 1, 0]


def memory_of(kind):
    sizes = {"network": {"memory": kind, "memory_size": 4, "sequence_length": 3}}
    return MEMORIES[kind](make_config(sizes).network, 2)


@pytest.mark.parametrize("setting", ["network=transformer", "env.frame_stack=3"])
def test_a_memory_survives_resuming_and_export(setting, tmp_path):
    short = ("algo.horizon=8", "train.total_steps=256", "eval.episodes=2", "env.vectorized=true")
    config = make_config("env=CartPole-v1", setting, *short, "optimizer.lr=0.01")
    train(config, tmp_path / "whole")
    stop_after(2, config, tmp_path / "broken")
    resume(tmp_path / "broken")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")

    trained = load_trained(tmp_path / "whole", None, trust=False)
    session = onnxruntime.InferenceSession(to_onnx(trained).SerializeToString())
    ours = torch.zeros(1, trained.agent.state_size)
    theirs = ours.numpy()
    for obs in torch.randn(20, 1, 4, generator=torch.Generator().manual_seed(0)):
        policy, _, ours = trained.agent.advance(obs, None, ours)
        inputs = {"observation": obs.numpy(), "state": theirs}
        probabilities, theirs = session.run(["probabilities", "next_state"], inputs)
        np.testing.assert_allclose(probabilities, policy.log_probs.exp().detach(), atol=1e-4)
    assert theirs.any()


def test_a_stack_holds_the_latest_steps_of_this_episode_with_the_newest_last():
    config = toy_config("Counter", "env.frame_stack=3", "algo.horizon=6", length=4)
    with open_trainer(config) as trainer:
        rollout = collect(trainer)[0]
        seen, _ = trainer.agent.inputs(rollout.packed_obs[:, 0], rollout.states[:, 0])
    assert seen[2:, :, 0].tolist() == [[0, 1, 2], [1, 2, 3], [0, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize("kind", MEMORIES)
def test_a_gradient_flows_back_through_its_own_sequence_only(kind):
    memory, features = memory_of(kind), torch.ones(5, 2, requires_grad=True)
    starts = torch.tensor([1, 0, 1, 0, 0]).bool()
    memory.unroll(features, torch.zeros(5, memory.state_size), starts)[3].sum().backward()
    assert features.grad.any(1).tolist() == [False, False, True, True, False]


def test_the_state_is_zero_at_the_start_of_an_episode_only():
    config = toy_config("Constant", "network=lstm", "algo.horizon=4", length=3, point_at=1)
    with open_trainer(config) as trainer:
        remembers = [collect(trainer)[0].states[:, 0].any(1).tolist() for _ in range(2)]
    assert remembers == [[False, True, True, False], [True, True, False, True]]


def test_a_time_limit_is_valued_with_the_episodes_memory():
    def first_rollout(length):
        sizes = ("network=gru", "algo.horizon=4")
        with open_trainer(toy_config("Counter", *sizes, length=length, ending="truncated")) as t:
            return collect(t)[0]

    torch.testing.assert_close(first_rollout(3).next_values[2], first_rollout(9).values[3])


@pytest.mark.parametrize(
    ("overrides", "worst", "best"),
    [
        ("network=gru", 1, 1),
        ("network=lstm", 1, 1),
        ("network=transformer", 1, 1),
        ("env.frame_stack=8", 1, 1),
        ("network=gru algo=reinforce algo.episodes_per_update=32", 1, 1),
        ("network=mlp", 0.35, 0.65),
    ],
)
def test_only_a_policy_with_a_memory_recalls(overrides, worst, best, tmp_path):
    short = ("train.total_steps=6000", "env.num_envs=32", "algo.horizon=16", "eval.episodes=200")
    config = make_config(*overrides.split(), *short, "eval.greedy=true", env=Recall)
    assert worst <= train(config, tmp_path)["eval"]["mean"] <= best

    agent, score = load_agent(tmp_path, trust=True), 0
    env = agent.make_env()
    for seed in range(100):
        obs, over = env.reset(seed=seed)[0], False
        agent.reset()
        while not over:
            obs, reward, over, *_ = env.step(agent.act(obs, greedy=True))
            score += reward
    assert worst <= score / 100 <= best


@pytest.mark.parametrize("kind", MEMORIES)
@settings(max_examples=25)
@given(st.lists(st.integers(1, 7), min_size=1, max_size=6), st.integers(1, 6), st.booleans())
def test_any_sequences_give_the_outputs_and_gradients_of_single_steps(kind, lengths, context, long):
    sizes = {"memory_size": 8, "sequence_length": context, "long_memory": long}
    memory = MEMORIES[kind](SimpleNamespace(memory=kind, **sizes), 2).double()
    features = torch.randn(sum(lengths), 2, dtype=torch.float64, requires_grad=True)
    starts = torch.cat([torch.arange(length) == 0 for length in lengths])
    states = []
    outputs = []
    for row, is_start in zip(features, starts, strict=True):
        if is_start:
            state = torch.randn(1, memory.state_size, dtype=torch.float64)
        states.append(state.detach())
        output, state = memory.step(row[None], state)
        outputs.append(output)

    def with_gradients(y):
        sources = [features, *memory.parameters()]
        return y, torch.autograd.grad(y.sin().sum(), sources, materialize_grads=True)

    unrolled = memory.unroll(features, torch.cat(states), starts)
    torch.testing.assert_close(with_gradients(unrolled), with_gradients(torch.cat(outputs)))


def test_without_the_long_memory_a_transformer_is_plain_attention():
    sizes = SimpleNamespace(memory_size=8, sequence_length=5, long_memory=False)
    memory = MEMORIES["transformer"](sizes, 2)
    features = torch.randn(3, 2)
    state = torch.randn(3, memory.state_size)
    tokens = torch.cat([state, memory.embedding(features)], 1).view(3, 5, 8) + memory.positions
    inputs = (memory.query(tokens[:, -1:]), memory.key(tokens), tokens)
    heads = [x.unflatten(2, (4, 2)).transpose(1, 2) for x in inputs]
    output = tokens[:, -1] + torch.nn.functional.scaled_dot_product_attention(*heads).flatten(1)
    expected = output + memory.feedforward(output)
    torch.testing.assert_close(memory.step(features, state)[0][:, 2:], expected)


@pytest.mark.parametrize(("long", "least", "most"), [(True, 0.5, 2), (False, 0, 0.1)])
def test_one_step_among_a_hundred_shows_in_an_untrained_long_memory(long, least, most):
    torch.manual_seed(0)
    sizes = SimpleNamespace(memory_size=64, sequence_length=100, long_memory=long)
    memory = MEMORIES["transformer"](sizes, 2)
    states = torch.zeros(2, memory.state_size)
    states[1, :64] = torch.randn(64)
    without, with_cue = memory.step(torch.zeros(2, 2), states)[0]
    assert least < (with_cue - without).norm() / states[1].norm() < most
