"""Steps/s of rlgrad's Atari backend beside ale-py's vector environment, with random actions."""

import statistics
import time
from contextlib import closing
from functools import partial

import numpy as np
import torch
from ale_py import AtariVectorEnv

from rlgrad.envs import Atari
from rlgrad.envs.factory import EnvFactory
from rlgrad.envs.host.subproc import SubprocEnvs
from rlgrad.envs.spec import StepOptions
from rlgrad.system.device import cpu_name
from rlgrad.system.processes import usable_cores

ENVS, STEPS, ROUNDS = 16, 150, 5
SET_UPS = {
    "84x84, 4 frames, max-pooled": (
        {},
        {},
    ),
    "105x80, 2 frames": (
        {"frame_size": (105, 80), "frame_stack": 2, "max_pool": False, "resize": "nearest"},
        {"img_height": 105, "img_width": 80, "stack_num": 2, "maxpool": False},
    ),
}


def speed(envs: SubprocEnvs | AtariVectorEnv) -> float:
    actions = np.random.default_rng(0).integers(6, size=(STEPS, ENVS))
    start = time.perf_counter()
    for row in torch.from_numpy(actions) if isinstance(envs, SubprocEnvs) else actions:
        envs.step(row)
    return actions.size / (time.perf_counter() - start)


def main() -> None:
    cores = usable_cores()
    print(f"{cpu_name()}, {cores} cores; Pong, {ENVS} environments, median of {ROUNDS} rounds")
    for name, (our_options, their_options) in SET_UPS.items():
        theirs = AtariVectorEnv("pong", ENVS, num_threads=cores, **their_options)
        theirs.reset()
        make = EnvFactory("pong", partial(Atari, "pong", **our_options))
        with closing(SubprocEnvs(make(), make, range(ENVS), StepOptions(), (), cores)) as ours:
            rounds = [(speed(ours), speed(theirs)) for _ in range(ROUNDS)]
        our_speed, their_speed = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name}: rlgrad {our_speed:.0f}, AtariVectorEnv {their_speed:.0f} steps/s")


if __name__ == "__main__":
    main()
