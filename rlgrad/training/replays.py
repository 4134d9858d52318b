"""From `device.replay` to an agent's `Replayer`, and from that to a user's answer."""

from collections.abc import Iterator

from rlgrad.config.schema import Config
from rlgrad.nets.agent import Agent
from rlgrad.replay.replayer import Replayer


def build_replayer(config: Config, agent: Agent) -> Replayer:
    """Return the replayer for an agent that is on its device."""
    mode = config.device.replay
    if mode == "auto" and agent.device.type != "cpu":
        mode = config.device.cuda_graphs
    return Replayer(agent, agent.device, mode)


def describe_replays(replayer: Replayer, first_step: int) -> Iterator[tuple[str, str]]:
    """Yield labelled lines on what has been replayed, and on why the rest has not."""
    if replayer.reason:
        yield "Replayed", f"nothing: {replayer.reason}"
        return
    how = "as CUDA graphs" if replayer.is_gpu else "by ONNX Runtime"
    when = f", from step {first_step:,} on" if first_step else ""
    functions = replayer.functions.items()
    names = [name for name, function in functions if function.replays and not function.reason]
    yield "Replayed", f"{', '.join(names)} ({how}{when})" if names else "nothing"
    for name, function in functions:
        if function.reason:
            yield "Not replayed", f"{name}: {function.reason}"
