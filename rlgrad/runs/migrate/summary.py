"""What a summary of format 3 or older lacks about its evaluations."""

from collections.abc import Callable

from rlgrad.config.types import State


def with_ways_to_act(summary: State, read_stored_config: Callable[[], State]) -> State:
    """Return the summary with how its agent acted, which its config settled."""
    result = summary.get("eval")
    if not isinstance(result, dict) or "greedy" in result:
        return summary
    config = read_stored_config()
    greedy = config.get("eval", {}).get("greedy") is True and not config.get("policy")
    summary = summary | {"eval": result | {"greedy": greedy}}
    if best := summary.get("eval_best"):
        summary["eval_best"] = best | {"greedy": greedy, "is_better": best["mean"] > result["mean"]}
    return summary
