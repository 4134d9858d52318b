"""`log.to`: further loggers, each of which copies `metrics.jsonl` in a process of its own."""

import json
from pathlib import Path
from typing import Any

from rlgrad.config.keys import flatten
from rlgrad.runs.atomic import write_atomically
from rlgrad.runs.migrate import FORMAT
from rlgrad.runs.reading import is_sweep_folder, read_config


class Link:
    """What ties a run folder to its run in a tracker."""

    def __init__(self, folder: Path, tracker: str) -> None:
        self._file = folder / f"{tracker}.json"
        self.saved = json.loads(self._file.read_bytes()) if self._file.exists() else {}
        self.name = folder.name
        self.settings = flatten(read_config(folder))
        self.sweep = self.group = None
        if is_sweep_folder(folder.parent):
            self.sweep = folder.parent.name
            varied = (part for part in folder.name.split(",") if not part.startswith("seed="))
            self.group = ",".join(varied) or "all"  # which the seeds of one setting share

    def save(self, **values: Any) -> None:
        """Store these values in the run's folder, beside the earlier ones."""
        self.saved |= {"format": FORMAT, **values}
        write_atomically(self._file, json.dumps(self.saved).encode())
