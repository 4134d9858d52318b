"""Every algorithm, network and kind of action on a GPU, without one."""

from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from rlgrad import InputError, make_config, resume, train
from rlgrad.system import device as hardware
from rlgrad.system import ranks
from rlgrad.system.seeding import seeded
from rlgrad.system.torch_settings import kernels
from rlgrad.training import memory
from tests.helpers import checkpoint, collect, open_trainer
from tests.system.device_cases import CASES, config
from tests.system.pretend_gpu import missing_on_mps, pretend_gpu


@pytest.mark.parametrize("case", CASES)
def test_a_run_on_a_gpu_keeps_its_tensors_apart_and_uses_only_what_mps_has(case, tmp_path):
    with pretend_gpu() as record:
        summary = train(config(*CASES[case], "eval.episodes=1"), tmp_path)
    assert (summary["device"], missing_on_mps(record)) == ("mps", [])
    assert any("backward" in str(operator) for operator in record.used)
    assert all(weight.isfinite().all() for weight in checkpoint(tmp_path)["agent"].values())


@pytest.mark.filterwarnings("ignore:.*meta parameter")
def test_a_run_moves_to_a_gpu_and_back(tmp_path):
    train(config(*CASES["reinforce, gru"], device="cpu"), tmp_path)
    with pretend_gpu():
        assert resume(tmp_path, "device=mps", "train.total_steps=32")["device"] == "mps"
    assert resume(tmp_path, "train.total_steps=48")["device"] == "cpu"


def test_the_pretend_gpu_finds_each_kind_of_fault():
    with pretend_gpu() as record:
        there = torch.ones(3).to("mps")
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(3)
        with pytest.raises(TypeError, match="numpy"):
            np.asarray(there)
        with pytest.raises(TypeError, match="float64"):
            there.double()
        assert there[0].item() == 1
    assert (record.waits, missing_on_mps(record)) == (1, [])
    record.used[torch.ops.aten.cudnn_convolution.default] += 1
    assert missing_on_mps(record) == ["cudnn_convolution"]


@pytest.mark.parametrize(
    "case", ["ppo, a head, dict actions", "ppo, lstm, all spaces", "sparse_mlp"]
)
def test_no_minibatch_waits_for_the_gpu(case):
    def waits(size):
        settings = config(*CASES[case], f"algo.minibatch_size={size}", "algo.max_kl=null")
        with pretend_gpu() as record, open_trainer(settings) as trainer:
            rollout, record.waits = collect(trainer)[0], 0
            trainer.algorithm.update(rollout, trainer.learner)
            return record.waits

    assert waits(2) == waits(8) <= 20


def test_sparse_and_dense_products_give_one_gradient():
    with open_trainer(config(*CASES["sparse_mlp"], device="cpu")) as trainer:
        trainer.advance()
        obs, weights = collect(trainer)[0].obs.flatten(0, 1), trainer.agent.state_dict()

    def gradient(device):
        with open_trainer(config(*CASES["sparse_mlp"], device=device)) as trainer:
            for name, tensor in trainer.agent.state_dict().items():
                tensor.copy_(weights[name])
            policy, _ = trainer.agent(obs.to(device))
            return trainer.learner.gradient(policy.logits[:, 0].sum()).cpu()

    with pretend_gpu():
        there = gradient("mps")
    torch.testing.assert_close(there, gradient("cpu"), atol=1e-4, rtol=1e-3)


def test_a_recurrent_backward_pass_never_runs_in_eval_mode():
    """cuDNN refuses it, and gradient noise is measured in that mode."""
    modes = []
    with open_trainer(
        config(*CASES["reinforce, gru"], "network.memory=lstm", device="cpu")
    ) as trainer:
        trainer.agent.memory.rnn.register_forward_hook(lambda rnn, *_: modes.append(rnn.training))
        while not trainer.done:
            trainer.advance()
    assert set(modes) == {True}


def test_a_seed_reaches_the_gpus_generator_and_is_taken_back():
    """A CPU generator stands in for the GPU's."""
    gpu = torch.Generator().manual_seed(1)
    cuda = SimpleNamespace(
        get_rng_state=gpu.get_state, set_rng_state=gpu.set_state, manual_seed=gpu.manual_seed
    )

    def draw(generator):
        return torch.rand(3, generator=generator).tolist()

    with mock.patch("torch.cuda", cuda), seeded(7, torch.device("cuda")):
        assert draw(gpu) == draw(torch.Generator().manual_seed(7))
    assert draw(gpu) == draw(torch.Generator().manual_seed(1))


@pytest.mark.parametrize(("precision", "mode"), [("fp32", "ieee"), ("tf32", "tf32")])
@pytest.mark.parametrize("users_own", ["ieee", "tf32"])
def test_kernels_are_as_stated_and_are_put_back(precision, mode, users_own, monkeypatch, request):
    libraries = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn

    def flags():
        modes = [library.fp32_precision for library in libraries]
        return *modes, torch.are_deterministic_algorithms_enabled()

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    # The flag is computed on demand, so monkeypatch cannot put it back.
    request.addfinalizer(partial(setattr, libraries[0], "fp32_precision", flags()[0]))
    libraries[0].fp32_precision = users_own
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8")
    before = flags()
    with kernels(precision, is_deterministic=True):
        assert flags() == (mode, mode, mode, True)
    assert flags() == before


def test_tf32_needs_cuda(tmp_path):
    with pytest.raises(InputError, match="device=cuda"):
        train(make_config("device.precision=tf32"), tmp_path)


def test_a_run_that_its_gpu_cannot_hold_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(hardware, "available_devices", lambda: ["cuda", "cpu"])
    monkeypatch.setattr(memory, "gpu_memory", lambda device: 10**8)
    with pytest.raises(InputError, match=r"its GPU has 0\.1 GB"):
        train(make_config("device=cuda", "network.hidden=[4000,4000]"), tmp_path)


@pytest.mark.parametrize(
    ("device", "gpus", "backends"), [("cpu", 2, []), ("cuda", 2, ["nccl"]), ("cuda", 1, [])]
)
def test_nccl_is_only_for_ranks_with_a_gpu_each(device, gpus, backends, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "any")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(ranks.TorchrunRanks, "all_gather", lambda self, value: [value])
    with mock.patch("torch.cuda") as cuda, mock.patch.object(ranks, "dist") as dist:
        cuda.device_count.return_value = gpus
        ranks.TorchrunRanks().connect(device)
    made = [call.kwargs["backend"] for call in dist.new_group.call_args_list]
    assert (made, cuda.set_device.called) == (["gloo", *backends], device == "cuda")
