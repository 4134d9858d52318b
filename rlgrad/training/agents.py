"""Building a run's agent, its first weights, and its opponent in evaluations."""

from pathlib import Path

from rlgrad import nets
from rlgrad.config.keys import differences, role_of
from rlgrad.config.schema import Config
from rlgrad.config.types import AGENT
from rlgrad.envs.base import Envs
from rlgrad.envs.multi_agent.self_play import SelfPlayEnv
from rlgrad.envs.spec import EnvSpaces
from rlgrad.errors import InputError
from rlgrad.nets.agent import Agent
from rlgrad.nets.layers import shapes
from rlgrad.rollout.opponents import OpponentPool
from rlgrad.runs.checkpoints import find_checkpoint
from rlgrad.runs.migrate import stored_config
from rlgrad.system import device as hardware
from rlgrad.system.seeding import Stream, derive_seed, seeded
from rlgrad.system.text import say, warn

# One algorithm may learn values where the other does not. The policy must match.
_OPTIONAL = ("value_", "returns.")


def build_agent(config: Config, interface: EnvSpaces, has_values: bool) -> Agent:
    """Built on the CPU with one thread, so a seed gives the same first weights everywhere."""
    with seeded(derive_seed(config.seed, Stream.WEIGHTS)), hardware.torch_threads(1):
        return Agent(interface, config.network, has_values, **config.env.agent_options).eval()


def fixed_opponent(config: Config) -> OpponentPool | None:
    """None plays at random. Nothing is imported that this run does not import anyway."""
    if (run := config.eval.opponent) == "random":
        return None
    try:
        _, state = find_checkpoint(Path(run).expanduser())
    except InputError as error:
        raise InputError(f"eval.opponent: {error}") from None
    theirs = stored_config(state["config"], components=())
    known = [config.network.target, *(f"rlgrad.nets.{name}" for name in nets.__all__)]
    if theirs.network.target not in known or "interface" not in state:
        raise InputError(
            f"eval.opponent={run} needs a network of rlgrad's or this run's, trained on this game."
        )
    theirs = stored_config(state["config"], components=("network",))
    interface = EnvSpaces.from_saved(state["interface"])
    agent = build_agent(theirs, interface, has_values="value_head.weight" in state["agent"])
    agent.restore(state)
    opponent = OpponentPool(theirs.env, derive_seed(config.seed, Stream.OPPONENTS))
    opponent.seat(agent)
    return opponent


def check_opponent(config: Config, envs: Envs) -> None:
    if config.eval.opponent == "random":
        return
    if not isinstance(envs.first_env, SelfPlayEnv):
        raise InputError(f"eval.opponent is for self-play, and {config.env.label} has none.")
    opponent = fixed_opponent(config)
    if opponent and (mismatch := opponent.current.interface.mismatch(envs)):
        raise InputError(f"eval.opponent={config.eval.opponent} is of another game: {mismatch}.")


def load_first_weights(agent: Agent, config: Config) -> None:
    """Imports nothing that the other run names."""
    if not config.init_from:
        return
    try:
        file, state = find_checkpoint(Path(config.init_from).expanduser())
    except InputError as error:
        raise InputError(f"init_from: {error}") from None
    changes = differences(stored_config(state["config"], components=()), config)
    settings = " ".join(
        f"{key}={old}"
        for key, (old, _) in changes.items()
        if AGENT in role_of(key) and old is not None
    )
    theirs, ours = shapes(state["agent"]), shapes(agent.state_dict())
    for name in theirs | ours:
        is_optional = name.startswith(_OPTIONAL) and not (name in theirs and name in ours)
        if theirs.get(name) != ours.get(name) and not is_optional:
            there, here = (list(s[name]) if name in s else "absent" for s in (theirs, ours))
            raise InputError(
                f"init_from={config.init_from} does not fit: {name} is {there} there and {here} "
                "here. Keep the observations, the actions and the network of that run"
                + (f", which has {settings}." if settings else ".")
            )
    agent.restore(state, strict=False)
    say(f"Starting from the weights in {file}, step {state['steps']:,}.")
    if settings:
        warn(f"Those weights were trained with {settings}, and may act differently here.")
