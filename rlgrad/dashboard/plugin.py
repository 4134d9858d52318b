"""The plug-in that TensorBoard finds through the entry point `tensorboard_plugins`.

TensorBoard imports it at every start, whatever it is to show. So the report's libraries are loaded
only once the folder is known to hold a run.
"""

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorboard.backend.http_util import Respond
from tensorboard.plugins.base_plugin import FrontendMetadata, TBContext, TBPlugin
from werkzeug import Request, Response

if TYPE_CHECKING:
    from rlgrad.dashboard.view import View

_SCRIPT = Path(__file__).with_name("tab.js")


class RlgradPlugin(TBPlugin):  # type: ignore[misc]
    """The `rlgrad` tab, which shows the report on TensorBoard's folder."""

    plugin_name = "rlgrad"

    def __init__(self, context: TBContext) -> None:
        self._folders = _folders(context)
        self._view: View | None = None
        self._is_active = False
        self._lock = threading.Lock()  # neither the cache nor matplotlib may serve two at once

    def is_active(self) -> bool:
        """Return whether the folder holds a run of rlgrad's, and start to read it if so."""
        if not self._is_active and any(map(_holds_runs, self._folders)):
            self._is_active = True
            threading.Thread(target=self._prepare, daemon=True).start()
        return self._is_active

    def frontend_metadata(self) -> FrontendMetadata:
        """Return where TensorBoard finds the tab's script."""
        return FrontendMetadata(es_module_path="/tab.js", disable_reload=True)

    def get_plugin_apps(self) -> dict[str, Any]:
        """Return the handler of each address."""
        return {
            "/tab.js": Request.application(self._serve_script),
            "/report": Request.application(self._serve_report),
        }

    def _serve_script(self, request: Request) -> Response:
        response: Response = Respond(request, _SCRIPT.read_bytes(), "text/javascript")
        return response

    def _serve_report(self, request: Request) -> Response:
        with self._lock:
            answer = self._loaded_view().answer(request.args)
        response: Response = Respond(request, answer, "application/json")
        return response

    def _prepare(self) -> None:
        with self._lock:
            self._loaded_view()

    def _loaded_view(self) -> "View":
        if self._view is None:
            from rlgrad.dashboard.view import View

            self._view = View(self._folders)
        return self._view


def _folders(context: TBContext) -> list[Path]:
    """Return the folders of `--logdir`, or of `--logdir_spec`, as in `name:path,name:path`."""
    paths = [context.logdir] if context.logdir else []
    if spec := getattr(context.flags, "logdir_spec", ""):
        paths = [p if os.path.isdir(p) else p.partition(":")[2] for p in spec.split(",")]
    return [Path(path).expanduser() for path in paths if path]


def _holds_runs(folder: Path) -> bool:
    seen = set()
    for path, folders, files in os.walk(folder, followlinks=True):
        if {"config.yaml", "metrics.jsonl"} <= set(files):
            return True
        real = os.path.realpath(path)
        if real in seen:  # links may form a cycle
            folders.clear()
        seen.add(real)
    return False
