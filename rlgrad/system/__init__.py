"""The machine and the process: cores, ranks, signals, seeds and clocks."""
