"""ale-py's `AtariVectorEnv`, which needs no adapter, but must not change the scores."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rlgrad.errors import InputError


def check_whole_games(options: Mapping[str, Any]) -> None:
    """Refuse the options of a batched Atari simulator that would hide a game's score."""
    for name in ("reward_clipping", "reward_clip"):
        if options.get(name):
            raise InputError(
                f"{name}=true would clip the scores too. Use env.clip_rewards=true instead."
            )
    if options.get("episodic_life"):
        raise InputError(
            "episodic_life=true would score one life as a game. Leave it out, or use env=atari "
            "env.return_ends_at=life."
        )


@contextmanager
def unclipped_atari() -> Iterator[None]:
    """Make ale-py's simulator give raw rewards, if one is made inside this context.

    It clips them by default, and afterwards neither tells that nor has the raw ones. A user's own
    function may make it, so only its default can be changed.
    """
    import ale_py

    simulator: Any = ale_py.AtariVectorEnv
    initialize = simulator.__init__

    def unclipped(*args: Any, **options: Any) -> None:
        check_whole_games(options)
        initialize(*args, **options | {"reward_clipping": False})

    simulator.__init__ = unclipped
    try:
        yield
    finally:
        simulator.__init__ = initialize
