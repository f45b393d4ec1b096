"""Settings that refuse unknown keys, and how a `use = "name"` table becomes a component."""

import re
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)

from .exceptions import InputError, match_case, unknown_name
from .registry import registry

# The folder of the problem file being read, which its paths are relative to.
base_folder: ContextVar[Path] = ContextVar("base_folder", default=Path())


def locate(path: str | Path) -> Path:
    """The absolute form of a path that was written in a problem file.

    Parameters
    ----------
    path
        Relative to the problem file that is being read, or else to the working folder.
    """
    if re.search(r"[\b\t\n\f\r]", str(path)):
        raise InputError(
            f"The path {str(path)!r} holds a control character, since in double quotes a backslash "
            "starts an escape. Write it with forward slashes, or in TOML's single quotes."
        )
    return (base_folder.get() / Path(path).expanduser()).resolve()


def _existing(path: Path) -> Path:
    found = locate(path)
    if not found.exists():
        raise InputError(f"There is no file {found}. Paths are relative to the problem file.")
    return found


InputFile = Annotated[Path, AfterValidator(_existing)]
"""A setting that names an existing file. Its contents count as part of the model's identity."""


class Settings(BaseModel):
    """A table of settings. The docstring under each field is what `svpen describe` prints."""

    model_config = ConfigDict(
        extra="forbid",
        use_attribute_docstrings=True,
        arbitrary_types_allowed=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _any_case(cls, table: Any) -> Any:
        return match_case(table, cls.model_fields) if isinstance(table, Mapping) else table


S = TypeVar("S", bound=Settings)


def validate(kind: type[S], table: object, where: str) -> S:
    """Check `table` against `kind`, or raise one `InputError` that names the key at fault.

    Parameters
    ----------
    kind
        A `Settings` class.
    table
        Its keys and values, as the user gave them.
    where
        How a message names the table, such as "[data]".
    """
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        raise InputError(_explain(kind, error.errors(), where)) from None


def is_component(given: object) -> bool:
    """Whether this is a component or its class, which is callable and yet no plain function."""
    return issubclass(given if isinstance(given, type) else type(given), Settings)


def build(kind: str, table: object, where: str) -> Any:
    """The component that a name, or a table with `use`, picks.

    Parameters
    ----------
    kind
        A kind from `svpen list`, such as `"models"`.
    table
        A name, a table with `use` and settings, a finished component, or its class.
    where
        How a message names the table, such as "[data]".
    """
    if isinstance(table, Settings):
        return table
    if isinstance(table, type) and issubclass(table, Settings):
        return validate(table, {}, f"{where} {table.__name__}")
    settings = match_case(table, ["use"]) if isinstance(table, Mapping) else {"use": table}
    name = settings.pop("use", None)
    if not isinstance(name, str):
        known = ", ".join(sorted(registry().claims[kind]))
        raise InputError(f'{where} needs use = "NAME", with one of: {known}.')
    return validate(registry().load(kind, name), settings, f"{where} '{name}'")


def picks(kind: str) -> BeforeValidator:
    """Marks a field that holds another component: `Annotated[Network, picks("networks")]`.

    Parameters
    ----------
    kind
        A kind from `svpen list`, such as `"networks"`.
    """
    return BeforeValidator(lambda table: build(kind, table, kind[:-1]))


def _explain(kind: type[Settings], faults: list[Any], where: str) -> str:
    # A misspelt key also leaves a required one missing, and a union fails once for each of its
    # members. The misspelling, or else a message of our own, is the useful one.
    order = {"extra_forbidden": 0, "value_error": 1}
    fault = min(faults, key=lambda fault: (order.get(fault["type"], 2), -len(fault["loc"])))
    keys, known = _follow(kind, fault["loc"])
    place = f"{where}, {'.'.join(keys)}" if keys else where
    match fault["type"]:
        case "extra_forbidden" if fault["loc"][-1] in ("threshold", "budget", "seed"):
            return (
                f"{place}: '{fault['loc'][-1]}' belongs at the top of the file, before any table."
            )
        case "extra_forbidden":
            return f"{place}: {unknown_name('key', fault['loc'][-1], known)}"
        case "missing":
            field = known.get(str(fault["loc"][-1]))
            return f"{place} is missing. {(field and field.description) or ''}".strip()
        case "value_error":
            return f"{place}: {fault['ctx']['error']}"
    return f"{place}: {fault['msg']}, not {str(fault['input'])[:60]!r}."


def _follow(kind: type[BaseModel], location: tuple[int | str, ...]) -> tuple[list[str], dict]:
    """The user's keys in a pydantic error location, and the fields of the last table on it."""
    keys, fields, inner = [], kind.model_fields, [kind]
    for step in location:
        if tables := [table for table in inner if table.__name__ in str(step)]:
            inner = tables  # the name of a union's member, not a key
            continue
        offered = {name: f for table in inner for name, f in table.model_fields.items()}
        fields = offered or fields
        if step in offered:
            keys.append(str(step))
            inner = tables_in(offered[str(step)].annotation)
    return keys, fields


def tables_in(annotation: Any) -> list[type[BaseModel]]:
    """The settings tables that a field of this type can hold."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [table for part in getattr(annotation, "__args__", ()) for table in tables_in(part)]
