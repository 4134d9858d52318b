"""What only a real CUDA GPU can show."""

import warnings

import pytest
import torch

from rlgrad import resume, train
from rlgrad.system.runtime import kernels
from tests.helpers import checkpoint, collect, open_trainer, same_weights, update_gradient
from tests.system.device_cases import CASES, config
from tests.training.test_resume import stop_after

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def on_cuda(case, *settings):
    return config(*CASES[case], *settings, device="cuda")


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16"])
@pytest.mark.parametrize("case", CASES)
def test_every_case_trains_and_is_saved_for_a_cpu(case, precision, tmp_path):
    settings = config(*CASES[case], "eval.episodes=1", device="cuda", precision=precision)
    assert train(settings, tmp_path)["device"] == "cuda"
    assert all(w.is_cpu and w.isfinite().all() for w in checkpoint(tmp_path)["agent"].values())


@pytest.mark.parametrize("case", CASES)
def test_the_gradient_is_the_cpus(case):
    def gradient(device):
        with kernels("fp32", False), open_trainer(config(*CASES[case], device=device)) as trainer:
            while not (rollout := collect(trainer)[0]).valid.any():
                pass  # until an episode has ended
            return update_gradient(trainer, rollout)[0].cpu()

    here, there = gradient("cpu"), gradient("cuda")
    assert (here - there).norm() < 1e-4 * here.norm()


@pytest.mark.parametrize("case", CASES)
def test_a_deterministic_run_resumes_exactly(case, tmp_path):
    settings = on_cuda(
        case, "device.deterministic=true", "train.total_steps=48", "checkpoint.every_steps=1"
    )
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    train(settings, whole)
    stop_after(2, settings, broken)
    assert 0 < checkpoint(broken)["steps"] < checkpoint(whole)["steps"]
    resume(broken)
    assert same_weights(checkpoint(whole)["agent"], checkpoint(broken)["agent"])


@pytest.mark.parametrize(
    "case", ["ppo, a head, dict actions", "ppo, lstm, all spaces", "sparse_mlp", "small_cnn"]
)
def test_no_minibatch_waits_for_the_gpu(case):
    def waits(size):
        settings = on_cuda(case, f"algo.minibatch_size={size}", "algo.max_kl=null")
        with open_trainer(settings) as trainer:
            trainer.advance()  # the first use of a kernel may wait
            rollout = collect(trainer)[0]
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                torch.cuda.set_sync_debug_mode("warn")
                try:
                    trainer.algorithm.update(rollout, trainer.learner)
                finally:
                    torch.cuda.set_sync_debug_mode("default")
        return [f"{w.filename}:{w.lineno}" for w in caught if "called a sync" in str(w.message)]

    assert waits(2) == waits(8)
