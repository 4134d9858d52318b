"""What a run finds out about the machine's memory, and how it leaves torch's flags."""

import pytest
import torch

from rlgrad.system import device
from rlgrad.system.torch_settings import kernels


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/slurm/job_7/step_0",
            {"slurm/job_7/memory.max": 4096, "slurm/job_7/step_0/memory.max": "max"},
        ),
        ("5:cpu:/\n4:memory:/slurm/job_7", {"memory/slurm/job_7/memory.limit_in_bytes": 4096}),
        ("4:memory:/docker/seen_from_outside", {"memory/memory.limit_in_bytes": 4096}),
        ("0::/", {"memory.max": 4096, "another_job/memory.max": 1}),
    ],
)
def test_the_memory_limit_of_a_job_or_a_container_is_seen(own, files, tmp_path, monkeypatch):
    for name, content in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(device, "_CGROUPS", tmp_path)
    monkeypatch.setattr(device, "_OWN_CGROUPS", tmp_path / "own")
    assert device.usable_memory() == 4096


@pytest.mark.parametrize("precision", ["fp32", "tf32"])
def test_the_old_tf32_flags_can_be_read_during_a_run_and_after_it(precision, monkeypatch):
    def flags():
        return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    before = flags()
    with kernels(precision, is_deterministic=False):
        assert flags() == (precision == "tf32",) * 2
        with torch.backends.cudnn.flags(enabled=False):  # as `torch.export` does
            pass
    assert flags() == before
