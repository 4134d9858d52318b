"""A run that `two_ranks.py` goes on with."""

import os
from contextlib import suppress

from rlgrad import make_config, train
from tests.helpers import after_updates
from tests.system.two_ranks import SHORT, signal_the_second_rank

if __name__ == "__main__":
    with after_updates(2, signal_the_second_rank), suppress(KeyboardInterrupt):
        train(make_config(*SHORT), "three")
    if os.environ["RANK"] == "0":
        os.link("three/checkpoints/last.pt", "three.pt")
