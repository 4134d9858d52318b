"""When a function is replayed on a CPU, and what makes it run plainly."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rlgrad.replay import operators
from rlgrad.replay.replayer import FIRST_STEP, Replayer
from rlgrad.system.torch_settings import torch_threads

X = torch.tensor([1.0, -2.0, 3.0])


def started(state=None):
    replayer = Replayer(torch.nn.Identity(), torch.device("cpu"))
    replayer.load_state_dict(state or {})
    replayer.begin_update(FIRST_STEP)
    return replayer


def warm(replayer, name, function, *arguments, **options):
    """The function, whose first call, which is always plain, has gone to a stand-in."""
    replayed = replayer.wrap(name, lambda *_: None, **options)
    replayed(*arguments or [X])
    replayed.function = function
    return replayed


def test_python_runs_only_until_the_first_step_and_for_the_recording():
    calls = []
    replayer = Replayer(torch.nn.Identity(), torch.device("cpu"))
    double = replayer.wrap("double", lambda x: calls.append(1) or {"y": (x * 2, "text")})
    for steps in (0, FIRST_STEP - 1, FIRST_STEP, FIRST_STEP + 1, FIRST_STEP + 2):
        replayer.begin_update(steps)
        result = double(X + steps)
        assert result["y"][1] == "text"
        assert torch.equal(result["y"][0], 2 * (X + steps))
    assert (len(calls), double.replays) == (4, 2)


def test_a_replay_follows_weights_changes_state_once_and_keeps_earlier_results():
    weight, total = torch.tensor(2.0), torch.zeros(3)
    add = warm(started(), "add", lambda x, y: total.add_(weight * x - y) + 0, X, X)
    first = add(X, X)  # two arguments that are one tensor, but only while it is recorded
    weight.fill_(5)
    second = add(X, 2 * X)
    assert torch.equal(first, X)
    assert torch.equal(second, 4 * X)
    assert torch.equal(total, 4 * X)


def test_random_draws_are_torchs_own_in_the_same_order():
    def draws(is_replayed):
        generator = torch.Generator().manual_seed(0)
        torch.manual_seed(1)

        def noisy(x):
            noise = torch.empty(4, 3).T.exponential_(generator=generator)
            normal = torch.randn(4, generator=generator)
            return torch.dropout(x, 0.5, True)[:, None] * noise + normal + torch.rand_like(noise)

        replayer = started()
        function = replayer.wrap("noisy", noisy) if is_replayed else noisy
        results = [function(X) for _ in range(3)]
        assert not replayer.refusals
        return results, generator.get_state(), torch.get_rng_state()

    torch.testing.assert_close(draws(True), draws(False))


def count(owner, x):
    owner.calls += 1
    return x


def keep(owner, x):
    KEPT[:] = [x + 1]
    return x


KEPT = []
UNFIT = {
    "reads a tensor": lambda owner, x: x * x[0].item(),
    "reads a tensor into": lambda owner, x: x * x.tolist()[0],
    "reads a tensor into Python or numpy": lambda owner, x: x * float(np.asarray(x.numpy())[0]),
    "from numpy": lambda owner, x: x * torch.from_numpy(np.ones(3, np.float32)),
    "keeps a tensor": keep,
    "a counter": count,
    "a list": lambda owner, x: owner.seen.append(0) or x,
    "a generator": lambda owner, x: x + 0 * owner.rng.random(),
    "Python's state": lambda owner, x: x + 0 * random.random(),
    "sort has no replay": lambda owner, x: x.sort().values,
    "shapes depend": lambda owner, x: x.nonzero(),
    "mask": lambda owner, x: x[x > 0],
    "depend on a tensor": lambda owner, x: x * torch.bernoulli(x * 0 + 1),
    "bfloat16": lambda owner, x: x.bfloat16().float(),
    "ONNX Runtime refuses": lambda owner, x: (x.long() & 1).float(),
    "needs a gradient": lambda owner, x: x * torch.ones(1, requires_grad=True),
    "several threads": lambda owner, x: x + (torch.ones(400, 400) @ torch.ones(400, 400))[0, 0],
}


@pytest.mark.parametrize("reason", UNFIT)
def test_an_unfit_function_runs_plainly_once_for_each_call(reason):
    owner = SimpleNamespace(calls=0, seen=[], rng=np.random.default_rng(0))
    total = torch.zeros(())
    replayer = started()

    def work(x):
        total.add_(1)
        return UNFIT[reason](owner, x)

    function = warm(replayer, "work", work, owners=[owner])
    for x in (X, X.flip(0) + 3):
        with torch_threads(2):
            assert torch.equal(function(x), UNFIT[reason](owner, x))
    assert reason in replayer.refusals["work"]
    assert (total.item(), function.replays) == (2, 0)


def test_a_wrong_translation_is_found_and_leaves_the_plain_effects(monkeypatch):
    monkeypatch.setitem(operators.OPERATORS, "mul", operators.OPERATORS["add"])
    total, generator, replayer = torch.zeros(3), torch.Generator().manual_seed(0), started()

    def work(x):
        total.add_(x * 3 + 0.0 * torch.rand(3, generator=generator))

    warm(replayer, "work", work)(X)
    assert replayer.refusals == {"work": "its replay gave another result"}
    assert torch.equal(total, 3 * X)
    assert (
        torch.rand(1, generator=generator) == torch.rand(4, generator=generator.manual_seed(0))[3]
    )


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_users_value_that_changes_ever_so_little_ends_the_replay(is_resumed):
    weight = [1.0]

    def wrapped(replayer):
        return replayer.wrap("scale", lambda x: x * weight[0], is_foreign=True)

    replayer = started()
    scale = wrapped(replayer)
    for _ in range(3):
        scale(X)
    assert scale.replays == 2
    weight[0] = 1.00001
    if is_resumed:
        replayer = started(replayer.state_dict())
        scale = wrapped(replayer)
    replayer.begin_update(FIRST_STEP + 1)
    assert torch.equal(scale(X), X * 1.00001)
    assert "Python value" in started(replayer.state_dict()).refusals["scale"]


def test_a_users_object_is_watched_between_calls():
    owner, replayer = SimpleNamespace(shift=X, epoch=0), started()
    work = replayer.wrap(
        "work", lambda x: x + owner.shift * owner.epoch, is_foreign=True, watched=[owner]
    )
    for _ in range(3):
        work(X)
    owner.epoch = 1
    assert torch.equal(work(X), 2 * X)


def test_a_users_tensor_may_be_replaced():
    owner, replayer = SimpleNamespace(), started()
    work = replayer.wrap("work", lambda x: x + owner.shift, is_foreign=True, watched=[owner])
    shifts = [X * factor for factor in range(4)]
    for owner.shift in shifts:
        assert torch.equal(work(X), X + owner.shift)
    assert work.replays == 3


@pytest.mark.parametrize("reads_afterwards", [False, True])
def test_a_deferred_call_follows_each_replay_unless_its_effect_is_needed(reads_afterwards):
    weight, gradient, replayer = torch.ones(3), torch.zeros(3), started()

    def apply():
        weight.add_(gradient.sort().values)

    def step(x):
        gradient.copy_(weight * x)
        if replayer.is_recording:
            replayer.defer(apply, [weight])
        else:
            apply()
        return weight + 0 if reads_afterwards else gradient + 0

    function = warm(replayer, "step", step)
    results = [function(torch.ones(3))[0].item() for _ in range(3)]
    assert results == ([2, 4, 8] if reads_afterwards else [1, 2, 4])
    assert function.replays == (0 if reads_afterwards else 3)


def test_only_the_first_shapes_of_a_run_are_replayed_also_after_resuming():
    first = started()
    double = first.wrap("double", lambda x: x * 2)
    for size in range(1, 40):
        double(torch.ones(size))
        double(torch.ones(size))
    assert 0 < double.replays < 39
    double = started(first.state_dict()).wrap("double", lambda x: x * 2)
    double(torch.ones(39))
    double(torch.ones(39))
    assert double.replays == 0
    double(torch.ones(1))
    assert double.replays == 1


def test_a_cache_that_is_filled_again_after_resuming_does_not_end_the_replay():
    def run(state):
        cache, total, replayer = {}, torch.zeros(3), started(state)

        def work(x):
            if not cache:
                cache["ones"] = torch.ones(3)
            total.add_(x + cache["ones"])

        function = replayer.wrap("work", work, owners=[cache], is_foreign=True)
        for _ in range(3):
            function(X)
        assert torch.equal(total, 3 * X + 3)
        return function.replays, replayer.state_dict()

    replays, state = run(None)
    assert (replays, run(state)[0]) == (2, 3)


def test_an_error_under_the_tape_costs_nothing_and_the_functions_own_is_raised():
    total, replayer = torch.zeros(3), started()

    def shy(x):
        total.add_(x)
        if replayer.is_recording:
            raise RuntimeError("No modes, please.")

    warm(replayer, "shy", shy)(X)
    assert torch.equal(total, X)
    assert "No modes" in replayer.refusals["shy"]
    with pytest.raises(IndexError):
        warm(replayer, "wrong", lambda x: x[3])(X)
