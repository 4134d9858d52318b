"""Folder names that a person can read and any file system takes."""

import hashlib
import re

_LONGEST = 120


def folder_name(text: str) -> str:
    """`text` if it is safe. Otherwise a safe form of it, with a hash that keeps it unique."""
    safe = re.sub(r"[^A-Za-z0-9=,.+_-]+|^\.|\.$", "_", text)
    if safe == text and 0 < len(text) <= _LONGEST:
        return text
    return f"{safe[:_LONGEST]}~{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}"
