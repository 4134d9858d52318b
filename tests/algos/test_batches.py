import torch

from rlgrad.algos.learner import standardized


def test_samples_that_are_not_valid_play_no_part():
    samples, valid = torch.tensor([[99.0, 1, 5, 99]]), torch.tensor([[False, True, True, False]])
    assert standardized(samples, valid).tolist() == [[0, -1, 1, 0]]
