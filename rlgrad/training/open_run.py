"""A run that is open: a trainer, and the parts that evaluate it and write it down."""

from collections.abc import Mapping
from typing import Any

from rlgrad.runs.folder import RunFolder
from rlgrad.system.processes import StopRequest
from rlgrad.training.callbacks import Callbacks
from rlgrad.training.checkpointer import Checkpointer
from rlgrad.training.evaluation import Evaluator
from rlgrad.training.recorder import Recorder
from rlgrad.training.summary import Summarizer
from rlgrad.training.trainer import Trainer


class OpenRun:
    """All that the loop works with."""

    def __init__(
        self,
        trainer: Trainer,
        folder: RunFolder,
        callbacks: Callbacks,
        origin: Mapping[str, Any] | None = None,
    ) -> None:
        self.trainer = trainer
        self.config = trainer.config
        self.folder = folder
        self.recorder = Recorder(trainer, folder, callbacks)
        self.summarizer = Summarizer(trainer, folder, callbacks, origin)
        self.checkpointer = Checkpointer(trainer, folder, callbacks, self.recorder, self.summarizer)
        self.evaluator = Evaluator()
        self.stop = StopRequest()
