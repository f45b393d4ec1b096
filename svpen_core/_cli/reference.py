"""Describes components from their own settings, as Markdown that also reads well in a terminal."""

import inspect
import json
import math
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from .._base.formatting import wrapped
from .._base.registry import registry
from .._base.settings import tables_in
from .._spec.error import ErrorComponent
from .._spec.model import ForwardModel


def describe_entry(kind: str, name: str) -> str:
    plugin, entry = registry().find(kind, name)
    blocks = [f"## {entry.name}", f"{entry.summary}. Among the {kind} of {plugin}."]
    found = registry().load(kind, name)
    if isinstance(found, Path):
        blocks.append(f"```toml\n{(found / 'problem.toml').read_text(encoding='utf-8')}```")
    elif inspect.isclass(found) or inspect.isfunction(found):
        blocks.append(inspect.cleandoc(found.__doc__ or ""))
    if inspect.isclass(found) and issubclass(found, BaseModel):
        blocks.append(_section("Settings", _settings(found)))
        if issubclass(found, ForwardModel):
            blocks.append(_section("Parameters", _parameters(found)))
        if issubclass(found, ErrorComponent):
            blocks.append("It also takes `weight`, `required` and `label`, as every error does.")
    return "\n\n".join(filter(None, blocks)) + "\n"


def describe_problem_file() -> str:
    from .._base.parameters.parameter import Parameter
    from .._io.problem_file.data_section import Data
    from .._io.problem_file.document import Document
    from .._training.settings import TrainingSettings

    tables: dict[str, type[BaseModel]] = {
        "The top of the file": Document,
        "A parameter's table": Parameter,
        "[data]": Data,
        "Every [[errors]] table": ErrorComponent,
        "[training]": TrainingSettings,
    }
    blocks = [f"## {title}\n\n" + "\n".join(_settings(kind)) for title, kind in tables.items()]
    return "\n\n".join(blocks) + "\n"


def _section(title: str, lines: list[str]) -> str:
    return "\n".join([f"{title}:", "", *lines]) if lines else ""


def _settings(kind: type[BaseModel], depth: int = 0) -> list[str]:
    is_error = kind is not ErrorComponent and issubclass(kind, ErrorComponent)
    lines = []
    for name, field in kind.model_fields.items():
        if is_error and name in ErrorComponent.model_fields:
            continue
        text = f"`{name}`{_remarks(field)}: {' '.join((field.description or '').split())}"
        lines.append(wrapped(text.rstrip(": "), "  " * depth + "- "))
        for table in dict.fromkeys(tables_in(field.annotation)) if depth < 2 else ():
            lines += _settings(table, depth + 1)
    return lines


def _remarks(field: FieldInfo) -> str:
    choices = " or ".join(map(json.dumps, _choices(field.annotation)))
    remarks = [choices] if choices else []
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    if field.is_required():
        remarks.append("required")
    elif isinstance(default, int | float) or (default and not isinstance(default, BaseModel)):
        remarks.append(f"default {json.dumps(default, default=lambda value: type(value).__name__)}")
    return f" ({'; '.join(remarks)})" if remarks else ""


def _choices(annotation: Any) -> list[Any]:
    if annotation is Path:
        return ["PATH"]
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _parameters(kind: type[ForwardModel]) -> list[str]:
    try:
        inputs = kind.model_construct().inputs() or {}
    except Exception:
        return ["- They depend on the settings."]
    lines = []
    for name, declared in inputs.items():
        low, high = declared.limits
        remarks = [
            declared.unit,
            "required" if declared.default is None else f"default {declared.default:g}",
            f"{low:g} to {high:g}" if math.isfinite(low) or math.isfinite(high) else "",
            f"may be off by {declared.sd:g}" if declared.sd else "",
        ]
        text = f"`{name}` ({'; '.join(filter(None, remarks))}): {declared.summary}"
        lines.append(wrapped(text.rstrip(": "), "- "))
    return lines
