"""What ties a run folder to its run in a tracker."""

import json
from pathlib import Path
from typing import Any

from rlgrad.config.keys import flatten
from rlgrad.runs.atomic import write_atomically
from rlgrad.runs.migrate import FORMAT
from rlgrad.runs.reading import read_config, read_sweep_arguments


class Link:
    def __init__(self, folder: Path, tracker: str) -> None:
        self._file, folder = folder / f"{tracker}.json", folder.resolve()
        self.saved: dict[str, Any] = (
            json.loads(self._file.read_bytes()) if self._file.exists() else {}
        )
        self.name, self.settings = folder.name, flatten(read_config(folder))
        self.sweep = self.setting = None
        if read_sweep_arguments(folder.parent) is not None:
            self.sweep = folder.parent.name
            varied = (part for part in folder.name.split(",") if not part.startswith("seed="))
            self.setting = ",".join(varied) or "all"  # which the seeds of one group share

    def save(self, **values: Any) -> None:
        self.saved |= {"format": FORMAT, **values}
        write_atomically(self._file, json.dumps(self.saved).encode())
