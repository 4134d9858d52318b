"""Making a run's agent, and the fixed opponent against which self-play is evaluated."""

from pathlib import Path

from rlgrad import nets
from rlgrad.config.schema import Config
from rlgrad.envs.base import Envs
from rlgrad.envs.duel import Duel
from rlgrad.envs.interface import Interface
from rlgrad.errors import InputError
from rlgrad.experience.opponents import Pool
from rlgrad.nets.agent import Agent
from rlgrad.runs.checkpoints import find_checkpoint
from rlgrad.runs.formats import stored_config
from rlgrad.system import hardware
from rlgrad.system.seeding import Stream, derive_seed, seeded


def build_agent(config: Config, interface: Interface, has_values: bool) -> Agent:
    """Built on the CPU with one thread, so a seed gives the same first weights everywhere."""
    with seeded(derive_seed(config.seed, Stream.WEIGHTS)), hardware.torch_threads(1):
        return Agent(interface, config.network, has_values, **config.env.agent_options).eval()


def fixed_opponent(config: Config) -> Pool | None:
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
    interface = Interface.from_saved(state["interface"])
    agent = build_agent(theirs, interface, has_values="value_head.weight" in state["agent"])
    agent.restore(state)
    opponent = Pool(theirs.env, derive_seed(config.seed, Stream.OPPONENTS))
    opponent.seat(agent)
    return opponent


def check_opponent(config: Config, envs: Envs) -> None:
    if config.eval.opponent == "random":
        return
    if not isinstance(envs.first_env, Duel):
        raise InputError(f"eval.opponent is for self-play, and {config.env.label} has none.")
    opponent = fixed_opponent(config)
    if opponent and (mismatch := opponent.current.interface.mismatch(envs)):
        raise InputError(f"eval.opponent={config.eval.opponent} is of another game: {mismatch}.")
