"""`init_from=RUN`: a new run that starts from trained weights."""

from pathlib import Path

from rlgrad.config.annotations import AGENT
from rlgrad.config.keys import differences, role_of
from rlgrad.config.schema import Config
from rlgrad.errors import InputError
from rlgrad.nets.agent import Agent
from rlgrad.nets.layers import shapes
from rlgrad.runs.checkpoints import find_checkpoint
from rlgrad.runs.formats import stored_config
from rlgrad.system.output import say, warn

# One algorithm may learn values where the other does not. The policy must match.
_OPTIONAL = ("value_", "returns.")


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
