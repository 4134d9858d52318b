import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlgrad.functional.autograd import sparse_product


def test_a_product_and_its_gradient_by_hand():
    # X = [[2, 0, 3], [0, 0, 0], [0, 0, 5]], where the 5 is written as 1 + 4.
    columns, values = torch.tensor([2, 0, 2, 2]), torch.tensor([3.0, 2, 1, 4])
    weights = torch.tensor([[1.0], [10], [100]], requires_grad=True)
    y = sparse_product(columns, torch.tensor([0, 2, 2]), values, weights)
    y.backward(torch.tensor([[1.0], [7], [-1]]))
    assert y.flatten().tolist() == [302, 0, 500]
    assert weights.grad.flatten().tolist() == [2, 0, -2]


@pytest.mark.parametrize("width", [1, 256, 257, 70_000])  # either side of 8 and 16 bits
@given(seed=st.integers(0, 999), entries=st.sampled_from([0, 1, 30]))
def test_the_gradient_is_that_of_the_dense_product(width, seed, entries):
    random = torch.Generator().manual_seed(seed)
    x = torch.zeros(4, width)
    x.view(-1)[torch.randint(x.numel(), (entries,), generator=random)] = 1
    x *= torch.randn(x.shape, generator=random)
    rows, columns = x.nonzero(as_tuple=True)
    weights = torch.ones(width, 2, requires_grad=True)
    upstream = torch.randn(4, 2, generator=random)
    starts = torch.searchsorted(rows.contiguous(), torch.arange(4))
    sparse_product(columns.contiguous(), starts, x[rows, columns], weights).backward(upstream)
    torch.testing.assert_close(weights.grad, x.T @ upstream)
