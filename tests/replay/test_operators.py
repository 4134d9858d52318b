"""Each translation into ONNX, forwards and backwards, and views and writes of any shape."""

import random
from unittest import mock

import onnx
import pytest
import torch
from torch.nn import functional as F  # noqa: N812

from rlgrad.replay import cpu
from rlgrad.replay.cpu import CpuProgram
from rlgrad.replay.operators import OPERATORS
from rlgrad.replay.tape import Tape, describe

ROWS = torch.tensor([2, 0, 2, -1])
PICKS = torch.tensor([[1], [0], [4], [4]])
CASES = {
    "arithmetic": lambda x, y: (2 - x * y + 3) / (y.abs() + 1) - torch.sub(x, y, alpha=2) + -y,
    "powers": lambda x, y: x**2 + y**3 + (x.abs() + 1) ** -0.5 + 2**y + (x * x + 1).rsqrt(),
    "fused": lambda x, y: x.addcmul(x, y, value=2).addcdiv(x, y.exp()).lerp(y, 0.3),
    "curves": lambda x, y: x.sin() * y.cos() + x.erf() + y.expm1() + x.abs().log1p().sqrt(),
    "logs": lambda x, y: x.exp().reciprocal() + (y * y + 1).log() + x.sign() * y.sgn(),
    "rounding": lambda x, y: x + (3 * y.detach()).floor() + y.ceil() + y.round(),
    "integers": lambda x, y: x + (9 * y).long() // 4 + (9 * y).long() % 4,
    "limits": lambda x, y: x.clamp(-0.5, 0.5) + x.clamp(y, y + 1) + y.clamp(min=0) + x.clamp(max=0),
    "more limits": lambda x, y: x.maximum(y) * x.minimum(y) + x.clamp_min(0) + y.clamp_max(0),
    "no gradient": lambda x, y: x * F.hardtanh(y.detach()) * (y.isnan() ^ (y != 0)),
    "activations": lambda x, y: x.tanh() + y.sigmoid() + x.relu() + F.elu(y, 2) + F.gelu(x),
    "more activations": lambda x, y: F.silu(x) + F.leaky_relu(y, 0.2) + F.softplus(x * 20, 2),
    "logic": lambda x, y: x.where((x > y) & ~(y <= 0.5) | (x.long() == 0.5), y).masked_fill(
        y < 0, 2
    ),
    "more logic": lambda x, y: x * (x >= 0).logical_or((y > 1).logical_not()).where(y > 0, x < 0),
    "any and all": lambda x, y: x * (y > 1).any(1, True) + y * (x > -1).all(0) + (x > 0).any(),
    "doubles": lambda x, y: ((x.double() - 1e9 + 1e9).clamp(-1, 1) * y).float(),
    "products": lambda x, y: F.linear(x, y, y[:, 0]) @ x + x.T.mv(y[:, 1]) + x[0].dot(y[1]),
    "batches": lambda x, y: x.view(2, 2, 5) @ y.view(2, 5, 2),
    "sums": lambda x, y: x.sum(0) + y.mean(-1, keepdim=True) + x.mean() + (y > 0).sum(),
    "extremes": lambda x, y: (
        x.amax(0) + y.amin() + x.max(1, True)[0] + y.min(0)[0] + x.detach().max()
    ),
    "positions": lambda x, y: x + x.argmax(0) + y.argmin(1, True) + (y > 0).byte().argmax(),
    "spreads": lambda x, y: x.var(0) + y.std() + x.norm(dim=1, keepdim=True) + y.logsumexp(0),
    "softmax": lambda x, y: x.softmax(0) * y.log_softmax(-1) + x.cumsum(1),
    "losses": lambda x, y: F.mse_loss(x, y) + F.smooth_l1_loss(x, y, reduction="none", beta=0.5),
    "more losses": lambda x, y: F.mse_loss(x, y, reduction="sum") * F.smooth_l1_loss(x, y),
    "layer norm": lambda x, y: F.layer_norm(x, [5], y[0], y[1]) + F.layer_norm(y, [4, 5]),
    "joins": lambda x, y: torch.stack([torch.cat([x, y[:, :0], y], 1), y[:, :1].expand(4, 10)], -1),
    "pieces": lambda x, y: x[1:3, -2:].flip(0) * y[-1, :2] + F.pad(x, (1, -4, -2, 0), value=2),
    "rows": lambda x, y: x[ROWS] + y[:, ROWS].sum() + x[ROWS, PICKS].sum() + y.gather(1, PICKS),
    "selection": lambda x, y: x.index_select(1, ROWS[:3]) + F.embedding(PICKS % 4, y)[:, 0, :3],
    "scatter": lambda x, y: x.scatter(1, PICKS, 2.0).index_copy(0, ROWS[:2], y[:2]),
    "in place": lambda x, y: (
        x.clone().mul_(y)[1:].add_(1) + torch.ones_like(y).zero_().fill_(2)[1:]
    ),
    "gru": lambda x, y: torch.gru_cell(
        x, y[:, :2], y.new_ones(6, 5) / 5, x.flatten()[:12].view(6, 2)
    ),
}


def replayed(function, examples, arguments):
    tape = Tape(examples, torch.device("cpu"))
    tape.run(function, *examples)
    assert tape.refusal is None
    tape.undo()
    return tape, CpuProgram(tape)(arguments)


def with_gradients(case):
    def function(x, y):
        x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
        result = CASES[case](x, y)
        gradients = torch.autograd.grad(result.sin().sum(), (x, y), materialize_grads=True)
        return result.detach(), *gradients

    return function


def pair(seed):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(4, 5, generator=generator) for _ in range(2)]


@pytest.mark.parametrize("case", CASES)
def test_a_replay_on_other_numbers_gives_torchs_result_and_gradients(case):
    function = with_gradients(case)
    _, results = replayed(function, pair(0), pair(1))
    torch.testing.assert_close(results, list(function(*pair(1))), atol=2e-5, rtol=1e-4)


def test_the_cases_reach_every_translation():
    used = set()
    for case in CASES:
        tape = Tape([], torch.device("cpu"))
        tape.run(with_gradients(case), *pair(0))
        used |= {describe(call.function).name.removesuffix("_") for call in tape.calls}
    assert OPERATORS.keys() - used <= {"_index_put_impl", "index_put"}  # torch uses either


def random_view(tensor, rng):
    for _ in range(rng.randrange(4)):
        if not tensor.dim():
            break
        axis = rng.randrange(tensor.dim())
        start = rng.randrange(tensor.shape[axis])
        piece = slice(start, rng.randint(start + 1, tensor.shape[axis]), rng.choice([1, 1, 2]))
        tensor = rng.choice(
            [
                tensor[(slice(None),) * axis + (piece,)],
                tensor.select(axis, start),
                tensor.transpose(axis, 0),
                tensor.unsqueeze(axis),
                tensor.view(-1) if tensor.is_contiguous() else tensor,
            ]
        )
    return tensor


@pytest.mark.parametrize("seed", range(40))
def test_any_views_and_writes_in_place_act_as_in_torch(seed):
    def function(x):
        rng = random.Random(seed)
        tensors = [x, (x * 2).permute(2, 0, 1) + 1]
        results = []
        for _ in range(8):
            view = random_view(rng.choice(tensors), rng)
            results.append(view.expand(2, *view.shape) + 1)
            random_view(rng.choice(tensors), rng).mul_(0.5).add_(view.sum() / 16)
        return *results, *tensors

    def start(first):  # a part of a larger tensor, whose rest must stay as it is
        whole = torch.arange(first, first + 72.0).view(3, 2, 3, 4)
        return whole, whole[1 + seed % 2].transpose(0, seed % 3)

    (whole, argument), (plain_whole, plain) = start(7), start(7)
    _, results = replayed(function, [start(0)[1]], [argument])
    torch.testing.assert_close(results, list(function(plain)))
    torch.testing.assert_close(whole, plain_whole)


def test_a_model_is_valid_for_onnx_itself():
    with mock.patch.object(cpu, "_session", wraps=cpu._session) as session:
        replayed(with_gradients("rows"), pair(0), pair(1))
    onnx.checker.check_model(session.call_args.args[0], full_check=True)
