"""Tells the user's own Python modules from libraries, and whether they have been edited."""

import sys
import sysconfig
from functools import cache
from importlib import invalidate_caches
from pathlib import Path

from .._base.registry import registry

_CORE = "svpen_core"


def is_library(module: str | None) -> bool:
    """It is SVPEN's, a plugin's, Python's or installed, as opposed to the user's own work."""
    top = (module or "builtins").partition(".")[0]
    if top in _plugin_packages():
        return True
    file = getattr(sys.modules.get(module or top), "__file__", None)
    return is_installed(file) if file else top in sys.stdlib_module_names


@cache
def is_installed(file: str) -> bool:
    """It lies where an installer put it, be that in this environment or on `PYTHONPATH`."""
    core = Path(sys.modules[_CORE].__path__[0])
    homes = [str(core), sysconfig.get_path("stdlib"), *filter(_holds_packages, sys.path)]
    return any(map(Path(file).is_relative_to, homes))


@cache
def _holds_packages(folder: str) -> bool:
    named = Path(folder).name in ("site-packages", "dist-packages")
    return named or any(Path(folder).glob("*.dist-info"))


def _plugin_packages() -> set[str]:
    entries = [entry for named in registry().claims["models"].values() for entry in named.values()]
    return {entry.target.partition(":")[0].partition(".")[0] for entry in entries}


def editable_modules() -> dict[str, Path]:
    """The file of each loaded module that is not installed, and so may be edited at any time."""
    files = {
        name: getattr(module, "__dict__", {}).get("__file__")
        for name, module in sys.modules.copy().items()
        if name not in ("__main__", "__mp_main__")
    }
    return {
        name: Path(file)
        for name, file in files.items()
        if isinstance(file, str) and not is_installed(file) and Path(file).is_file()
    }


def modules_edited() -> bool:
    """Whether a loaded module was edited after this process started."""
    import psutil  # only workers need it

    started = psutil.Process().create_time()
    return any(file.stat().st_mtime >= started for file in editable_modules().values())


def unload_editable_modules() -> None:
    """All of them, because one may hold names that it took from another."""
    for name, file in editable_modules().items():
        if file.suffix == ".py":
            sys.modules.pop(name, None)
    invalidate_caches()
