"""Building a run's agent, its first weights, and its opponent in evaluations."""

from pathlib import Path

from rlgrad import nets
from rlgrad.config.keys import differences, role_of
from rlgrad.config.parsing import parse_config
from rlgrad.config.schema import Config, EnvConfig
from rlgrad.config.types import AGENT, State
from rlgrad.envs.base import Envs
from rlgrad.envs.spec import EnvSpaces
from rlgrad.errors import InputError
from rlgrad.nets.agent import Agent
from rlgrad.nets.encoders import shapes
from rlgrad.rollout.opponents import FixedOpponent
from rlgrad.runs.checkpoints import check_has_agent, find_checkpoint
from rlgrad.system.seeding import Stream, derive_seed, seeded
from rlgrad.system.text import say, warn
from rlgrad.system.torch_settings import torch_threads

# One algorithm may learn values where the other does not. The policy must match.
_OPTIONAL = ("value_", "return_scale")


def build_agent(config: Config, spaces: EnvSpaces, has_values: bool) -> Agent:
    """Build an agent on the CPU with one thread, so a seed gives the same weights everywhere."""
    with seeded(derive_seed(config.seed, Stream.WEIGHTS)), torch_threads(1):
        return Agent(spaces, config.network, has_values, **config.env.agent_options).eval()


def build_stored_agent(config: Config, state: State) -> Agent:
    """Build the agent of a checkpoint, without its weights."""
    has_values = any(name.startswith("value_head.") for name in state["agent"])
    return build_agent(config, EnvSpaces.from_saved(state["interface"]), has_values)


def acts_greedily(agent: Agent, config: Config) -> bool:
    """Return whether an evaluation takes the agent's most likely actions."""
    return bool(agent.greedy) if config.eval.greedy == "auto" else config.eval.greedy


def fixed_opponent(config: Config, agent: Agent | None) -> FixedOpponent | None:
    """Return who takes the other seats in an evaluation of `agent`. None plays at random."""
    choice = config.eval.opponent
    if choice == "random" or (agent is None and choice in ("auto", "self")):
        return None
    env = config.env
    if choice not in ("auto", "self"):
        agent, env = _stored_opponent(config)
    assert agent is not None
    opponent = FixedOpponent(env, derive_seed(config.seed, Stream.OPPONENTS))
    opponent.partner_only = choice == "auto"
    opponent.is_greedy = (
        acts_greedily(agent, config) if choice in ("auto", "self") else bool(agent.greedy)
    )
    opponent.seat(agent)
    return opponent


def _stored_opponent(config: Config) -> tuple[Agent, EnvConfig]:
    """Load the agent that `eval.opponent` names, importing nothing that this run does not."""
    run = config.eval.opponent
    try:
        file, state = find_checkpoint(Path(run).expanduser())
        check_has_agent(state, file)
    except InputError as error:
        raise InputError(f"eval.opponent: {error}") from None
    known = [config.network.target, *(f"rlgrad.nets.{name}" for name in nets.__all__)]
    if parse_config(state["config"], components=()).network.target not in known:
        raise InputError(
            f"eval.opponent={run} needs a network of rlgrad's or this run's, trained on this game."
        )
    theirs = parse_config(state["config"], components=("network",))
    agent = build_stored_agent(theirs, state)
    agent.restore(state)
    return agent, theirs.env


def check_opponent(config: Config, envs: Envs) -> None:
    """Refuse an `eval.opponent` that cannot play in these environments."""
    choice = config.eval.opponent
    if choice in ("auto", "random"):
        return
    if not envs.is_self_play:
        raise InputError(f"eval.opponent is for self-play, and {config.env.label} has none.")
    if choice != "self" and (mismatch := _stored_opponent(config)[0].spaces.mismatch(envs.spaces)):
        raise InputError(f"eval.opponent={choice} is of another game: {mismatch}.")


def load_first_weights(agent: Agent, config: Config) -> None:
    """Load the weights of `init_from`, importing nothing that the other run names."""
    if not config.init_from:
        return
    try:
        file, state = find_checkpoint(
            Path(config.init_from).expanduser(), get_spaces=lambda _: agent.spaces
        )
        check_has_agent(state, file)
    except InputError as error:
        raise InputError(f"init_from: {error}") from None
    changes = differences(parse_config(state["config"], components=()), config)
    settings = " ".join(
        f"{key}={old}"
        for key, (old, _) in changes.items()
        if AGENT in role_of(key) and old is not None
    )
    theirs = shapes(state["agent"])
    ours = shapes(agent.state_dict())
    for name in theirs | ours:
        is_optional = name.startswith(_OPTIONAL) and not (name in theirs and name in ours)
        if theirs.get(name) != ours.get(name) and not is_optional:
            there, here = (list(s[name]) if name in s else "absent" for s in (theirs, ours))
            raise InputError(
                f"init_from={config.init_from} does not fit: {name} is {there} there and {here} "
                "here. Keep the observations, the actions and the network of that run"
                + (f", which has {settings}." if settings else ".")
            )

    # The bounds of the actions belong to this task.
    weights = agent.state_dict()
    for name in weights.keys() & theirs.keys():
        if not (name.startswith("policy_head.") and name.endswith((".centre", ".scale"))):
            weights[name] = state["agent"][name]
    agent.restore(state | {"agent": weights, "action_origin": agent.converter.action_origin})
    agent.set_temperature(1.0)  # a finished agent may be too cold to explore
    say(f"Starting from the weights in {file}, step {state['steps']:,}.")
    if settings:
        warn(f"Those weights were trained with {settings}, and may act differently here.")
