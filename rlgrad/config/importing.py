"""Importing what a config names, from the installed packages or the working folder."""

import os
import pkgutil
import sys
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from typing import Any

WHERE_MODULES_LIE = "Run from the folder that holds the module, or add that folder to PYTHONPATH."


def import_named(name: str) -> Any:
    """`module:`, `module.Class` or `module:Class`. Workers inherit the path that this extends."""
    package, folder = name.replace(":", ".").partition(".")[0], os.getcwd()
    invalidate_caches()
    if folder not in sys.path and PathFinder.find_spec(package, [folder]):
        sys.path.append(folder)  # last, so that no file there can replace a library
    return pkgutil.resolve_name(name)
