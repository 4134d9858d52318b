"""All that rlgrad needs of Hydra beyond its public interface. Hydra is held at 1.3 for this."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.version import VersionBase
from omegaconf import read_write


@contextmanager
def own_hydra(is_ours: Callable[[str], bool]) -> Iterator[None]:
    """Hydra allows one program in a process, so the caller's own is set aside meanwhile.

    So is any schema that it has stored under a name of ours, which Hydra would apply to our file.
    """

    def without_ours(nodes: dict[str, Any], group: str = "") -> dict[str, Any]:
        return {
            name: without_ours(node, f"{group}{name}/") if isinstance(node, dict) else node
            for name, node in nodes.items()
            if isinstance(node, dict) or not is_ours(group + name)
        }

    Plugins.instance()  # which stores the plug-ins' own schemas
    store, instances = ConfigStore.instance(), Singleton._instances
    kinds: tuple[type, ...] = (GlobalHydra, JobRuntime, VersionBase)
    theirs, stored = {kind: instances.pop(kind) for kind in kinds if kind in instances}, store.repo
    store.repo = without_ours(stored)
    try:
        yield
    finally:
        store.repo = stored
        instances.update(theirs)


@contextmanager
def launcher_replaced(
    replace: Callable[[Callable[[Any], Any], Any, Any], Any], before: Callable[[Any], None]
) -> Iterator[None]:
    """Hydra has no hook between a sweeper and its launcher, but every sweeper asks here for one.

    `replace` gets a function from a task to the real launcher, the sweep's config and its loader.
    `before` may change the sweeper's settings before it is built.
    """
    plugins = Plugins.instance()
    build, build_sweeper = plugins.instantiate_launcher, plugins.instantiate_sweeper

    def build_sweeper_after(*, config: Any, **others: Any) -> Any:
        with read_write(config.hydra.sweeper):
            before(config.hydra.sweeper)
        return build_sweeper(config=config, **others)

    def build_another(config: Any, hydra_context: Any, task_function: Any) -> Any:
        loader = hydra_context.config_loader
        return replace(lambda task: build(hydra_context, task, config), config, loader)

    vars(plugins).update(
        instantiate_launcher=build_another, instantiate_sweeper=build_sweeper_after
    )
    try:
        yield
    finally:
        del vars(plugins)["instantiate_launcher"], vars(plugins)["instantiate_sweeper"]


def unknown_key(error: Exception) -> str | None:
    """Hydra's error names it in its text alone."""
    found = re.match(r"Could not override '([\w.]+)'\.", str(error))
    return found and found[1]
