import torch

from rlgrad.algos.learner import Means, standardized


def test_samples_that_are_not_valid_play_no_part():
    samples, valid = torch.tensor([[99.0, 1, 5, 99]]), torch.tensor([[False, True, True, False]])
    assert standardized(samples, valid).tolist() == [[0, -1, 1, 0]]


def test_each_metric_is_averaged_over_the_steps_that_had_it():
    means = Means()
    means.add({"a": torch.tensor(1.0, requires_grad=True), "b": torch.tensor(7.0)})
    means.add({"a": torch.tensor(4.0)})
    assert means.results() == {"a": 2.5, "b": 7}
