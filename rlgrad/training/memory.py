"""Refusing a run that cannot fit in memory, before the system kills it."""

import math
import sys
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from rlgrad.algos import Algorithm
from rlgrad.config.components import options_schema
from rlgrad.config.keys import fields_of, role_of
from rlgrad.config.schema import Config
from rlgrad.config.types import SIZE
from rlgrad.envs.converter import SpaceConverter
from rlgrad.envs.host.arrays import RecordLayout
from rlgrad.envs.spec import EnvSpaces, StepOptions
from rlgrad.errors import InputError
from rlgrad.nets.agent import Agent
from rlgrad.system.device import choose_device, gpu_memory, usable_memory
from rlgrad.system.text import gigabytes

_MIN_ENV_BYTES = 10_000
_MIN_SAMPLE_BYTES = 40  # for all but its observation
_MIN_PROCESS_BYTES = 30_000_000
_COPIES_OF_A_WEIGHT = 4  # itself, its gradient and Adam's two moments
_EXAMPLES = 2
_FEW_NUMBERS = 2**22


def check_fits(config: Config, spaces: EnvSpaces, columns: int, algorithm: Algorithm) -> int:
    """Return the least bytes that the run can need, and refuse it if those do not fit."""
    env = config.env
    processes = 1 if env.processes == "auto" else min(env.processes, env.num_envs)
    record = RecordLayout(spaces, StepOptions()).dtype.itemsize
    host = columns * record + processes * _MIN_PROCESS_BYTES
    if not env.vectorized:
        host += env.num_envs * _MIN_ENV_BYTES
    rows = algorithm.wish.min_rows
    samples = columns * min(rows, math.ceil(config.train.total_steps / columns))
    batch = min(samples, config.algo.options.get("minibatch_size") or samples)
    batch_key = "minibatch_size" if "minibatch_size" in config.algo.options else "horizon"
    device, weights, state, activations = _network_bytes(config, spaces, algorithm.uses_values)
    sample = _MIN_SAMPLE_BYTES + state + SpaceConverter(spaces).blank(1).nbytes
    options = fields_of(options_schema(config.network.locate(), 1), "network.")
    sizes = [key for key in options if SIZE in role_of(key, options)]
    if config.network.memory:
        sizes.append("network.memory_size")

    # By what needs the memory, and what to lower.
    on_host = {("environments", "env.num_envs or env.processes"): host}
    on_device = {
        ("rollout", "env.num_envs, algo.horizon or the size of an observation"): samples * sample,
        ("network", " or ".join(sizes) or "the network's size"): _COPIES_OF_A_WEIGHT * weights,
        ("batch", f"algo.{batch_key} or the network's size"): batch * activations,
    }
    if device == "cpu":
        _check_room(on_host | on_device, "this machine", usable_memory())
    else:
        _check_room(on_host, "this machine", usable_memory())
        _check_room(on_device, "its GPU", gpu_memory(device))
    return host + sum(on_device.values())


def _check_room(needs: dict[tuple[str, str], int], where: str, available: float) -> None:
    if (total := sum(needs.values())) > available:
        (part, keys), largest = max(needs.items(), key=lambda item: item[1])
        raise InputError(
            f"The run needs at least {gigabytes(total)} of memory, {gigabytes(largest)} of it "
            f"for the {part}, and {where} has {gigabytes(available)}. Lower {keys}."
        )


class _TooLargeError(Exception):
    pass


class _SmallTensorsOnly(TorchDispatchMode):
    """Stops before the tensors that are made from nothing add up to a large size."""

    numbers = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and isinstance(args[0], list) and all(type(size) is int for size in args[0]):
            self.numbers += math.prod(args[0])
        if self.numbers > _FEW_NUMBERS:
            raise _TooLargeError
        return func(*args, **kwargs or {})


def _network_bytes(config: Config, env: EnvSpaces, has_values: bool) -> tuple[str, int, int, int]:
    """Return its device, and the bytes of its weights, of a state and of a sample's activations.

    A large network is built on torch's meta device, which has shapes but no data. What cannot run
    there counts as nothing. A small one is really built, as that device takes a second to load.
    """
    try:
        with _SmallTensorsOnly():  # type: ignore[no-untyped-call]
            return _measure(config, env, has_values)
    except _TooLargeError:
        with torch.device("meta"):
            return _measure(config, env, has_values)


def _measure(config: Config, env: EnvSpaces, has_values: bool) -> tuple[str, int, int, int]:
    device = "cpu"
    weights = 0
    state = 0
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> Tensor:
        if tensor.shape[:1] == (_EXAMPLES,):
            kept[id(tensor.untyped_storage())] = tensor
        return tensor

    try:
        with torch.random.fork_rng(devices=[]):
            agent = Agent(env, config.network, has_values, **config.env.agent_options)
            device = choose_device(agent, config.device.name, "fp32", config.env.num_envs)[0]
            weights = sum(p.nbytes for p in agent.parameters())
            state = 4 * agent.state_size
            with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
                agent(agent.converter.blank(_EXAMPLES))
    except _TooLargeError:
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or "overflow" in str(error).lower():
            weights = sys.maxsize  # more than torch can count
    return device, weights, state, sum(tensor.nbytes for tensor in kept.values()) // _EXAMPLES
