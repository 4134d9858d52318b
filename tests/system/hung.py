"""An environment that never answers. It is apart, so that its workers import little."""

import ctypes
import os
import time
from pathlib import Path

from tests.toy_envs import Counter


class Hung(Counter):
    def __init__(self, notes, in_c=False):
        super().__init__()
        self.notes, self.in_c = notes, in_c

    def step(self, action):
        Path(self.notes, str(os.getpid())).touch()
        # Through PyDLL, the call keeps Python's lock, so that no other thread can run.
        (ctypes.PyDLL(None).sleep if self.in_c else time.sleep)(600)
