"""Where a user's trust is recorded. It needs no torch, as a sweep reads it before loading that."""

import hashlib
import os
from pathlib import Path


def record_path(content: bytes) -> Path:
    """Return the file that exists if this user has trusted that content."""
    state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state_home, "rlgrad", "trusted", hashlib.sha256(content).hexdigest())
