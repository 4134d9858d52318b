"""Refusing a run that cannot fit in memory, before the system kills it."""

import math
import sys

import numpy as np
import torch
from torch import Tensor

from rlgrad.algos import Algorithm, WholeEpisodes
from rlgrad.config.components import options_schema
from rlgrad.config.keys import fields_of, role_of
from rlgrad.config.schema import Config
from rlgrad.config.types import SIZE
from rlgrad.envs.spec import EnvSpaces
from rlgrad.errors import InputError
from rlgrad.nets.agent import Agent
from rlgrad.system.device import choose_device, gpu_memory, usable_memory
from rlgrad.system.text import gigabytes

_SMALLEST_ENV = 10_000  # bytes, with its record
_SMALLEST_PROCESS = 30_000_000
_COPIES_OF_A_WEIGHT = 4  # itself, its gradient and Adam's two moments
_EXAMPLES = 2


def check_fits(
    config: Config, env: EnvSpaces, step: np.dtype[np.void], algorithm: Algorithm
) -> int:
    """Adds up the least bytes that the run can need, so whatever it refuses would surely fail."""
    envs, asked, wish = config.env.num_envs, config.env.processes, algorithm.wish
    processes = 1 if asked == "auto" else min(asked, envs)
    rows = 1 if isinstance(wish, WholeEpisodes) else wish.steps
    samples = envs * min(rows, math.ceil(config.train.total_steps / envs))
    batch = min(samples, config.algo.options.get("minibatch_size") or samples)
    batch_key = "minibatch_size" if "minibatch_size" in config.algo.options else "horizon"
    device, weights, state, activations = _network_bytes(config, env, algorithm.uses_values)
    sample = step.itemsize - 2 * step["obs"].itemsize + max(state, math.prod(step["obs"].shape))
    options = fields_of(options_schema(config.network.locate(), 1), "network.")
    sizes = [key for key in options if SIZE in role_of(key, options)]
    sizes += ["network.memory_size"] * bool(config.network.memory)
    needs = {  # what needs it, and what to lower
        ("environments", "env.num_envs or env.processes"): (
            envs * (step.itemsize + _SMALLEST_ENV * (not config.env.vectorized))
            + processes * _SMALLEST_PROCESS
        ),
        ("rollout", "env.num_envs, algo.horizon or the size of an observation"): samples * sample,
        ("network", " or ".join(sizes) or "the network's size"): _COPIES_OF_A_WEIGHT * weights,
        ("batch", f"algo.{batch_key} or the network's size"): batch * activations,
    }
    room = {"this machine": (needs, usable_memory())}
    if device != "cpu":
        on_host, *on_gpu = needs.items()
        room = {"this machine": (dict([on_host]), usable_memory())}
        room["its GPU"] = dict(on_gpu), gpu_memory(device)
    for place, (there, size) in room.items():
        if (total := sum(there.values())) > size:
            (part, keys), largest = max(there.items(), key=lambda item: item[1])
            raise InputError(
                f"The run needs at least {gigabytes(total)} of memory, {gigabytes(largest)} of it "
                f"for the {part}, and {place} has {gigabytes(size)}. Lower {keys}."
            )
    return int(sum(needs.values()))


def _network_bytes(config: Config, env: EnvSpaces, has_values: bool) -> tuple[str, int, int, int]:
    """Its device, and the bytes of its weights, of a sample, and of what that leaves for backward.

    Torch's meta device has shapes but no data. What cannot run there counts as nothing.
    """
    device, weights, state = "cpu", 0, 0
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> Tensor:
        if tensor.shape[:1] == (_EXAMPLES,):
            kept[id(tensor.untyped_storage())] = tensor
        return tensor

    try:
        with torch.random.fork_rng(devices=[]), torch.device("meta"):
            agent = Agent(env, config.network, has_values, **config.env.agent_options)
            device = choose_device(agent, config.device.name, "fp32")[0]
            weights = sum(p.nbytes for p in agent.parameters())
            state = 4 * agent.state_size + agent.inputs.blank(1).nbytes
            with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
                agent(agent.inputs.blank(_EXAMPLES))
    except Exception as error:
        if isinstance(error, MemoryError) or "overflow" in str(error).lower():
            weights = sys.maxsize  # more than torch can count
    return device, weights, state, sum(tensor.nbytes for tensor in kept.values()) // _EXAMPLES
