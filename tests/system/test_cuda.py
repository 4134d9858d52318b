"""What only a real CUDA GPU can show."""

import warnings
from functools import partial
from unittest import mock

import pytest
import torch

from rlgrad import make_config, resume, train
from rlgrad.replay import cuda
from rlgrad.rollout.halves import Halves
from rlgrad.system.torch_settings import kernels
from tests.helpers import checkpoint, collect, open_trainer, same_weights, update_gradient
from tests.simulators import Drift
from tests.system.device_cases import CASES, Recordable, config
from tests.toy_envs import Dot
from tests.training.test_resume import stop_after

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.filterwarnings("error::UserWarning"),  # a user would see each of them
]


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
    with open_trainer(config(*CASES[case], device="cpu")) as trainer:
        trainer.advance()
        while not (rollout := collect(trainer)[0]).valid.any():
            pass  # until an episode has ended
        weights = trainer.learner.networks.state_dict()

    def gradient(device):
        with kernels("fp32", False), open_trainer(config(*CASES[case], device=device)) as trainer:
            trainer.learner.networks.load_state_dict(weights)
            return update_gradient(trainer, rollout.map(lambda x: x.to(device)))[0].cpu()

    here, there = gradient("cpu"), gradient("cuda")
    assert (here - there).norm() < 1e-4 * here.norm()


@pytest.mark.parametrize(
    "env", [partial(Drift, 8, "cuda", True), partial(Recordable, 8, "cuda"), Dot]
)
def test_graphs_are_used_and_give_the_plain_weights(env, tmp_path, capsys):
    settings = ("algo.horizon=8", "algo.clip_schedule=linear", "device.deterministic=true")
    settings += ("train.total_steps=1280", "device.precision=fp32", "eval.episodes=0")
    with mock.patch.object(cuda, "record", wraps=cuda.record) as record:
        for choice in ("auto", "false"):
            own = make_config(*settings, f"device.cuda_graphs={choice}", env=env)
            assert train(own, tmp_path / choice)["device"] == "cuda"
    assert record.call_count >= 3
    assert "No CUDA graph" not in capsys.readouterr().err
    replayed, plain = (checkpoint(tmp_path / choice)["agent"] for choice in ("auto", "false"))
    torch.testing.assert_close(replayed, plain, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_stepping_in_halves_changes_no_weight(precision, tmp_path, monkeypatch):
    monkeypatch.setattr("rlgrad.envs.host.subproc._MANY_PROCESSES", 2)
    settings = ("env=atari", "env.num_envs=8", "env.max_frames=60", "algo.horizon=8")
    settings += ("network.calibration_steps=16", "train.total_steps=400", "eval.episodes=0")
    settings += ("device=cuda", "device.deterministic=true", f"device.precision={precision}")
    with mock.patch.object(Halves, "play", autospec=True, side_effect=Halves.play) as play:
        for count in "12":
            train(make_config(*settings, f"env.processes={count}"), tmp_path / count)
            assert play.called == (count == "2")
    assert same_weights(*(checkpoint(tmp_path / count)["agent"] for count in "12"))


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
        settings = on_cuda(
            case, f"algo.minibatch_size={size}", "algo.max_kl=null", "train.total_steps=99"
        )
        with open_trainer(settings) as trainer:
            for _ in range(5):  # the first use of a kernel may wait, and so does a capture
                trainer.advance()
            rollout = collect(trainer)[0]
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                torch.cuda.set_sync_debug_mode("warn")
                try:
                    trainer.algorithm.update(rollout, trainer.learner)
                finally:
                    torch.cuda.set_sync_debug_mode("default")
        return [f"{w.filename}:{w.lineno}" for w in caught if "called a sync" in str(w.message)]

    few = waits(8)
    assert few  # reading the metrics is a wait, so torch's words for one are still these
    assert waits(2) == few
