import os

import numpy as np
import pytest
import torch

from rlgrad import InputError
from rlgrad.runs.checkpoints import encode, read_checkpoint

WHOLE = {"config": {}, "steps": 0, "agent": {}}


def test_numpy_values_come_back_as_they_were(tmp_path):
    values = [np.arange(6, dtype=np.uint16).reshape(2, 3), np.float32(0.1), np.zeros((0, 2))]
    (tmp_path / "a.pt").write_bytes(encode({**WHOLE, "extra": (values, b"\xff")}))
    loaded, raw = read_checkpoint(tmp_path / "a.pt")["extra"]
    assert raw == b"\xff"
    for before, after in zip(values, loaded, strict=True):
        assert type(before) is type(after)
        np.testing.assert_array_equal(before, after, strict=True)


def test_a_file_that_holds_code_is_refused_and_the_code_does_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"format": 1, **WHOLE, "extra": MakesAFolder()}, tmp_path / "a.pt")
    with pytest.raises(InputError, match="could run code"):
        read_checkpoint(tmp_path / "a.pt")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (torch.ones(1), "is no rlgrad checkpoint"),
        ({"weight": torch.ones(1)}, "is no rlgrad checkpoint"),
        ({"format": "1", **WHOLE}, "is no rlgrad checkpoint"),
        ({"format": 5}, "has format 5, and this rlgrad reads up to format 4"),
    ],
)
def test_other_torch_files(content, message, tmp_path):
    torch.save(content, tmp_path / "a.pt")
    with pytest.raises(InputError, match=message):
        read_checkpoint(tmp_path / "a.pt")
