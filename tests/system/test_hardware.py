import os
import platform
import re
import subprocess
import sys

import pytest
import torch
from torch import nn

from rlgrad import make_config, train
from rlgrad.system import device as hardware
from rlgrad.training.build import resolve_hardware
from tests.helpers import SHORT_PONG, checkpoint

CNN, MLP = nn.Conv2d(128, 128, 3), nn.Linear(4, 4)
FAULTS = """
import resource, rlgrad

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    blocks = [bytearray(20 << 20) for _ in range(8)]  # 40,000 pages
    del blocks
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

config = rlgrad.make_config("train.total_steps=1", "eval.episodes=0")
before = min(faults() for _ in range(3))
rlgrad.train(config, "run")
print(before, min(faults() for _ in range(3)))
"""


def run_python(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, **options)


@pytest.mark.parametrize(
    ("network", "devices", "cpu", "expected"),
    [
        (CNN, ["cpu"], "AuthenticAMD: avx2 avx512_bf16", ("cpu", "bf16", 2)),
        (CNN, ["cpu"], "AuthenticAMD: avx2 avx512f", ("cpu", "fp32", 2)),
        (CNN, ["cpu"], "GenuineIntel: avx512_bf16 amx_bf16", ("cpu", "bf16", 2)),
        (CNN, ["cpu"], "GenuineIntel: avx2 avx512_bf16", ("cpu", "fp32", 2)),
        (CNN, ["cuda", "cpu"], "GenuineIntel: avx2", ("cuda", "bf16", 2)),
        (MLP, ["cuda", "cpu"], "AuthenticAMD: avx512_bf16", ("cpu", "fp32", 1)),
        (torch.nn.EmbeddingBag(3200, 128), ["cpu"], "AuthenticAMD: avx2", ("cpu", "fp32", 1)),
    ],
)
def test_auto_suits_the_network_and_the_machine(network, devices, cpu, expected, monkeypatch):
    cpu_info = dict(zip(("vendor_id", "flags"), cpu.split(": "), strict=True))
    monkeypatch.setattr(hardware, "available_devices", lambda: devices)
    monkeypatch.setattr(hardware, "_cpu_info", cpu_info.get)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    monkeypatch.setattr(hardware, "usable_cores", lambda: 2)
    config = resolve_hardware(make_config(), network, torch.device("cpu"))
    assert (config.device.name, config.device.precision, config.train.torch_threads) == expected


@pytest.mark.parametrize(
    ("width", "num_envs", "precision"), [(256, 1024, "bf16"), (256, 8, "fp32"), (64, 1024, "fp32")]
)
def test_a_wide_mlp_gets_bf16_for_large_batches(width, num_envs, precision, monkeypatch):
    monkeypatch.setattr(hardware, "_is_faster_in_bf16", lambda device: True)
    network = torch.nn.Linear(width, width)
    assert hardware.choose_device(network, "cpu", "auto", num_envs) == ("cpu", precision)


def test_explicit_choices_stand():
    config = make_config("device=cpu", "device.precision=bf16", "train.torch_threads=3")
    assert resolve_hardware(config, MLP, torch.device("cpu")) == config


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize(
    ("algo", "network"),
    [
        ("ppo", "sparse_mlp"),
        ("ppo", "nature_cnn"),
        ("reinforce", "small_cnn"),
        ("gradient_scaling", "mlp"),
    ],
)
def test_training_on_a_gpu(device, algo, network, tmp_path):
    if device not in hardware.available_devices():
        pytest.skip(f"no {device} device")
    overrides = (
        f"device={device}",
        f"algo={algo}",
        f"network={network}",
        "diagnostics.gradient_noise=true",
    )
    short = [
        override for override in SHORT_PONG if not override.startswith(("network.", "algo.mini"))
    ]
    evaluation = ("eval.episodes=2", "eval.max_episode_steps=20", "env.max_frames=100")
    config = make_config(*short, *overrides, *evaluation, "train.total_steps=200")
    assert train(config, tmp_path)["device"] == device
    weights = checkpoint(tmp_path)["agent"].values()
    assert all(w.device == torch.device("cpu") and w.isfinite().all() for w in weights)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
def test_a_run_uses_freed_memory_again_without_page_faults(tmp_path):
    """In a new process, since the setting lasts and any earlier test may have made it."""
    before, after = map(int, run_python(FAULTS, cwd=tmp_path).split()[-2:])
    assert after < 1000 < 20_000 < before


def test_torchs_threads_sleep_while_they_wait_unless_the_user_says_otherwise(tmp_path):
    def spin_count(**settings):
        env = {k: v for k, v in os.environ.items() if k != "OMP_WAIT_POLICY"} | settings
        code = "import rlgrad.cli.train, torch"
        shown = run_python(code, cwd=tmp_path, env=env | {"OMP_DISPLAY_ENV": "verbose"})
        if not (found := re.search(r"GOMP_SPINCOUNT = '(\d+)'", shown)):
            pytest.skip("this torch does not use GNU OpenMP")
        return int(found[1])

    assert spin_count() == 0 < spin_count(OMP_WAIT_POLICY="ACTIVE")
