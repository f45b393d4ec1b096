"""Finds plugins, keeps a broken one from harming the rest, and resolves names on use."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module, resources
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import pluggy

from .exceptions import InputError, unknown_name
from .hooks import Entry, Hooks

KINDS = tuple(name.removeprefix("svpen_") for name in vars(Hooks) if name.startswith("svpen_"))
CORE = "svpen-core"
# Every `Inverter` loads a dozen of the core's entries, which unlike a plugin's are never reloaded.
_resolve_once = cache(pkgutil.resolve_name)


@dataclass
class Registry:
    """Everything on offer: kind, then name, then the plugins that claim it."""

    claims: dict[str, dict[str, dict[str, Entry]]] = field(
        default_factory=lambda: {kind: {} for kind in KINDS}
    )
    plugins: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def add(self, plugin: str, load: Callable[[], object]) -> None:
        """Take all of a plugin's entries or, if anything in it fails, none."""
        try:
            offered = _entries(load())
        except (Exception, SystemExit) as error:
            self.faults.append(f"Plugin {plugin} is not loaded: {type(error).__name__}: {error}")
            return
        self.plugins.append(plugin)
        for kind, entry in offered:
            claimants = self.claims[kind].setdefault(entry.name, {})
            claimants[plugin] = entry
            if len(claimants) > 1:
                self.faults.append(_conflict(kind, entry.name, claimants))

    def find(self, kind: str, name: str) -> tuple[str, Entry]:
        """The plugin and entry behind `name`, or behind `plugin:name`."""
        plugin, _, bare = name.rpartition(":")
        claimants = self.claims[kind].get(bare) or self.claims[kind].get(bare.lower(), {})
        # A plugin that takes one of the core's names must not disable the core.
        plugin = plugin or (CORE if CORE in claimants else "")
        if plugin in claimants:
            return plugin, claimants[plugin]
        if plugin or not claimants:
            error = unknown_name(singular(kind), name, sorted(self.claims[kind]))
            raise InputError(" ".join([str(error), *self.faults]))
        if len(claimants) > 1:
            raise InputError(_conflict(kind, bare, claimants))
        return next(iter(claimants.items()))

    def load(self, kind: str, name: str) -> Any:
        """Import what `name` stands for. An example resolves to its folder."""
        plugin, entry = self.find(kind, name)
        try:
            if kind == "examples":
                package, folder = entry.target.split(":")
                return Path(str(resources.files(package) / folder)).resolve(strict=True)
            return (_resolve_once if plugin == CORE else pkgutil.resolve_name)(entry.target)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(
                f"The {singular(kind)} '{name}' of {plugin} cannot be loaded: "
                f"{type(error).__name__}: {error}"
            ) from error


def singular(kind: str) -> str:
    """What one entry of this kind is called."""
    return "analysis" if kind == "analyses" else kind[:-1].replace("_", " ")


def _conflict(kind: str, name: str, claimants: dict[str, Entry]) -> str:
    choices = " or ".join(f"'{plugin}:{name}'" for plugin in claimants)
    return f"{' and '.join(claimants)} both claim the {singular(kind)} '{name}'. Write {choices}."


def _entries(plugin: object) -> list[tuple[str, Entry]]:
    # A manager for each plugin, so that a hook that raises spoils only its own plugin.
    manager = pluggy.PluginManager("svpen")
    manager.add_hookspecs(Hooks)
    manager.register(plugin)
    manager.check_pending()
    found = []
    for kind in KINDS:
        for answer in getattr(manager.hook, f"svpen_{kind}")():
            for entry in answer:
                if not isinstance(entry, Entry):
                    raise TypeError(f"svpen_{kind} must return Entry records, not {entry!r}")
                found.append((kind, entry))
    return found


@cache
def registry() -> Registry:
    """The core's own entries and those of every installed plugin."""
    found = Registry()
    found.add(CORE, partial(import_module, "svpen_core._components.entries"))
    for point in sorted(entry_points(group="svpen"), key=lambda point: point.name):
        name = point.dist.name if point.dist else point.name
        found.add(f"{name}.{point.name}" if name in found.plugins else name, point.load)
    return found
