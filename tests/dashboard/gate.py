"""A callback that holds a sweep's job back, so that a test can look at the sweep meanwhile."""

import time
from pathlib import Path


def wait_for(file, rate):
    """The job with this learning rate waits until the file exists."""

    def callback(row, run):
        while run.folder.name.endswith(f"={rate}") and not Path(file).exists():
            time.sleep(0.1)

    return callback
