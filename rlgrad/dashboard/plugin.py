"""The plug-in that TensorBoard finds through the entry point `tensorboard_plugins`."""

from typing import Any

from tensorboard.plugins.base_plugin import TBPlugin


class RlgradPlugin(TBPlugin):  # type: ignore[misc]
    """The `rlgrad` tab."""

    plugin_name = "rlgrad"

    def get_plugin_apps(self) -> dict[str, Any]:
        """Return the handler of each address."""
        return {}

    def is_active(self) -> bool:
        """Return whether TensorBoard should show the tab."""
        return False
