"""Environments from Gymnasium's registry."""

import inspect
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from typing import Any, Literal

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator, namespace

from rlgrad.config.components import WHERE_MODULES_LIE, accepts, import_named
from rlgrad.envs.spaces import Env
from rlgrad.errors import InputError, suggest
from rlgrad.system.text import warn

_EXTRAS = ("box2d", "mujoco")
_NOISE = (
    ".*is out of date",  # the user chose that version
    ".*Overriding environment",  # a worker registers an id before it imports its module
    "builtin type .* has no __module__",  # Box2D crashes if this one is turned into an error
    ".*compiler attribute .* is deprecated",  # in Gymnasium's own MuJoCo models
)


def make_gym(id: str, render_mode: Literal["rgb_array"] | None = None, **kwargs: Any) -> Env:
    """Call `gymnasium.make`, with a short message for an id or an argument that cannot be used."""
    module, _, name = id.rpartition(":")
    if render_mode:
        kwargs["render_mode"] = render_mode
    with warnings.catch_warnings():
        for message in _NOISE:
            warnings.filterwarnings("ignore", message)
        _register(id)
        try:
            _check_arguments(name, kwargs)
            _quieten_mujoco()
            # rlgrad checks every step itself, with plainer messages.
            return gym.make(name, **{"disable_env_checker": True, **kwargs})
        except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv):
            package = name.partition("-")[0].lower()
            fix = suggest(name, gym.registry)
            if not module and package.isidentifier() and find_spec(package):
                fix = f"If the package {package} registers it, write env.id={package}:{name}."
            elif not module:
                fix += " For one of your own, write env.id=MODULE:ID."
            raise InputError(f"env.id={id} is not registered. {fix}") from None
        except (gym.error.Error, ImportError) as error:
            raise InputError(f"env.id={id} cannot be made: {_remedy(name, error)}") from None


def make_batched(id: str, num_envs: int, **kwargs: Any) -> Any:
    """Make an id's batched form, which steps all environments in one call."""
    _register(id)
    if (spec := gym.registry.get(name := id.rpartition(":")[2])) is None:
        make_gym(id).close()  # which says what is wrong with the id
    # Gymnasium refuses the vector entry point of an id that has wrappers, as ManiSkill's do.
    if not (spec and spec.vector_entry_point) or spec.additional_wrappers:
        creator: Any = creator_of(id)
        if (spec and spec.vector_entry_point) or "num_envs" in inspect.signature(
            creator
        ).parameters:
            kwargs["num_envs"] = num_envs
        return make_gym(id, **kwargs)  # it may be batched itself, as Isaac Lab's are
    try:
        return gym.make_vec(name, num_envs, vectorization_mode="vector_entry_point", **kwargs)
    except TypeError as error:
        if "unexpected keyword" not in str(error):
            raise
        raise InputError(f"env.kwargs do not fit the batched form of {name}: {error}") from None


def _register(id: str) -> None:
    """Import whatever may register the id. Gymnasium 1 no longer loads plug-ins itself."""
    module, _, name = id.rpartition(":")
    if module:
        _import(module, id)
    if name not in gym.registry or "ale_py" in sys.modules:
        import ale_py  # which registers the Atari games

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    if name not in gym.registry:
        for plugin in entry_points(group="gymnasium.envs"):
            _load_plugin(plugin)


@cache
def _load_plugin(plugin: EntryPoint) -> None:
    try:
        with nullcontext() if plugin.name.startswith("__") else namespace(plugin.name):
            if callable(register := plugin.load()):
                register()
    except Exception as error:  # a broken package must not hide the others' ids
        warn(f"The Gymnasium plug-in {plugin.value} failed: {error!r}")


def creator_of(id: str) -> Callable[..., Any] | None:
    """Return the class or function behind an id, if it is registered."""
    _register(id)
    entry = getattr(gym.registry.get(id.rpartition(":")[2]), "entry_point", None)
    return load_env_creator(entry) if isinstance(entry, str) else entry


def _import(module: str, id: str) -> None:
    if all(map(str.isidentifier, module.split("."))):
        try:
            import_named(f"{module}:")
            return
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise  # from the module's own code
    raise InputError(
        f"env.id={id}: there is no module '{module}'. {WHERE_MODULES_LIE} "
        "Name it as `import` would, without .py."
    )


def _quieten_mujoco() -> None:
    """It would print each warning for every environment, and log it in the working folder."""
    if (mujoco := sys.modules.get("mujoco")) and not mujoco.get_mju_user_warning():
        mujoco.set_mju_user_warning(warnings.warn)


def _check_arguments(name: str, kwargs: dict[str, Any]) -> None:
    if (creator := creator_of(name)) is None:
        return
    if inspect.isclass(creator) and not issubclass(creator, gym.Env):
        raise InputError(f"{name} should be a subclass of gymnasium.Env, not of the old gym.Env.")
    for key in sorted(kwargs.keys() - {"max_episode_steps", "disable_env_checker"}):
        if not accepts(creator, key):
            known = [*inspect.signature(creator).parameters, "max_episode_steps"]
            raise InputError(f"env.kwargs: {name} takes no argument '{key}'. {suggest(key, known)}")


def _remedy(name: str, error: Exception) -> str:
    entry = str(getattr(gym.registry.get(name), "entry_point", ""))
    for extra in _EXTRAS:
        if isinstance(error, gym.error.DependencyNotInstalled) and f".envs.{extra}" in entry:
            return f'it needs an extra. In rlgrad\'s clone: pip install ".[{extra}]"'
    return str(error)


def registration(env: Env) -> EnvSpec | None:
    """Return its id's entry for a worker, which has not run the script that registered it."""
    spec = gym.registry.get(getattr(env.unwrapped.spec, "id", ""))
    if spec and isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        return replace(spec, entry_point=creator)
    return spec
