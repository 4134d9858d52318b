"""What the config of a run from someone else may make rlgrad import and call."""

from pathlib import Path

from gymnasium import wrappers
from torch import nn

from rlgrad import envs, nets
from rlgrad.config.components import nested_targets
from rlgrad.config.keys import for_evaluation
from rlgrad.config.schema import Config
from rlgrad.errors import InputError, either

# Whole names, since a prefix would let `rlgrad.envs.worker.subprocess.run` through.
_OWN_ENVS = {f"rlgrad.envs.{name}" for name in envs.__all__}
_OWN_NETWORKS = {f"rlgrad.nets.{name}" for name in nets.__all__}
_TORCH_LAYERS = {
    f"torch.nn.{name}"
    for name, value in vars(nn).items()
    if isinstance(value, type) and issubclass(value, nn.Module)
}
# Not those that write files, open windows or import other libraries.
_PLAIN_WRAPPERS = {
    f"gymnasium.wrappers.{name}"
    for name in wrappers.__all__
    if name[0].isupper() and not name.startswith(("Record", "Human", "Jax", "Numpy", "Array"))
}


def check_harmless(config: Config, file: Path) -> None:
    """The algorithm and the optimizer need no check: a trained agent never imports them."""
    for env in (config.env, for_evaluation(config).env):
        _check(config.changed(env=env), file)


def _check(config: Config, file: Path) -> None:
    env_id = config.env.arguments.get("id")
    arguments = [*config.env.arguments.values(), config.env.reset_options]
    arguments += [wrapper.options for wrapper in config.env.wrappers]
    foreign = {
        **{f"_target_={name}": not config.env.legacy for name in nested_targets(arguments)},
        f"env._target_={config.env.target}": config.env.target not in _OWN_ENVS,
        f"env.id={env_id}": ":" in str(env_id),  # Gymnasium imports what precedes the colon
        f"network._target_={config.network.target}": (
            config.network.target not in _OWN_NETWORKS | _TORCH_LAYERS
        ),
        **{
            f"env.wrappers={w.target}": w.target not in _PLAIN_WRAPPERS for w in config.env.wrappers
        },
    }
    if names := [name for name, is_foreign in foreign.items() if is_foreign]:
        raise InputError(
            f"{file} would run code from outside rlgrad: {', '.join(map(repr, names))}. "
            f"If you trust the run, add {either('--trust', 'trust=True')}."
        )
