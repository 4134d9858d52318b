import torch

from rlgrad.functional.autograd import scale_gradient


def test_the_values_pass_unchanged_and_each_samples_gradient_is_scaled():
    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    y = scale_gradient(x, torch.tensor([10.0, -1.0]))
    y.square().sum().backward()
    assert torch.equal(y, x)
    assert x.grad.tolist() == [[20, 40], [-6, -8]]
