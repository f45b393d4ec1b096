"""The Python reference, read from the source so that it is the same on every version of Python."""

import ast
import inspect
import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from importlib.util import find_spec, resolve_name
from pathlib import Path

from svpen_core._base.formatting import wrapped

PACKAGES = ["svpen_core", "svpen_pde", "svpen_petab", "svpen_spectroscopy", "svpen_turbofan"]
SOLVING = "Solving a problem"
COMPONENTS = "Writing a model or another component"
SOLVERS = "Writing a solver, with the shared numerics"
# The section of a name of the core, by how its path starts. Any other belongs to COMPONENTS.
SECTIONS = {
    SOLVING: (
        "_base.exceptions.InputError",
        "_base.units",
        "_inference.inverter",
        "_io.report.records",
        "_io.tables",
        "_spec.observations",
        "_spec.problem.Problem",
        "_spec.result",
        "_training",
    ),
    SOLVERS: (
        "_base.archive",
        "_base.arrays.latin_hypercube",
        "_base.parameters.space",
        "_base.parameters.sparsity",
        "_components.solvers",
        "_inference",
        "_nested",
        "_numerics",
        "_spec.comparison",
        "_spec.criterion",
        "_spec.objective",
        "_spec.solver",
    ),
}
INTRODUCTION = """\
Import these names from the package itself, as in `from svpen_core import Problem`. Modules whose
names start with an underscore are private."""
WIDTH = 100

_SECTION = re.compile(r"^(\w+)\n-+\n(.*?)(?=^\w+\n-+$|\Z)", re.MULTILINE | re.DOTALL)
_ENTRY = re.compile(r"^(\S.*)\n((?:    .*\n?)+)", re.MULTILINE)


@dataclass
class Member:
    """A function, a class or a variable, with its docstring."""

    name: str
    node: ast.stmt
    doc: str


def public_names(package: str) -> dict[str, Member]:
    """What the package's `__init__.pyi` exports, by the dotted path of its definition."""
    stub = _source(package).with_suffix(".pyi")
    imports = ast.parse(stub.read_text(encoding="utf-8")).body if stub.exists() else []
    found = {}
    for statement in imports:
        module = resolve_name("." * statement.level + statement.module, package)
        members = _members(ast.parse(_source(module).read_text(encoding="utf-8")).body)
        found |= {f"{module}.{alias.name}": members[alias.name] for alias in statement.names}
    return found


def _source(module: str) -> Path:
    return Path(find_spec(module).origin)


def _members(body: list[ast.stmt], prefix: str = "") -> dict[str, Member]:
    """The public definitions in a body. A variable's docstring is the text under it."""
    found = {}
    for node, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name] = Member(node.name, node, ast.get_docstring(node) or "")
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            name = target.removeprefix(prefix)
            if target.startswith(prefix) and name.isidentifier():
                doc = inspect.cleandoc(following.value.value) if text else ""
                found[name] = Member(name, node, doc)
    return {name: m for name, m in found.items() if name == "__init__" or name[0] != "_"}


def _is_field(member: Member) -> bool:
    source = ast.unparse(member.node)
    return isinstance(member.node, ast.AnnAssign) and not re.search("ClassVar|init=False", source)


def _entries(section: str) -> dict[str, str]:
    """The entries of a docstring's section, without the types that some state."""
    found = _ENTRY.findall(section)
    return {names.partition(" :")[0]: " ".join(text.split()) for names, text in found}


def _explained(doc: str, *titles: str) -> dict[str, str]:
    """What the sections with these titles say of each name."""
    sections = (_entries(text) for title, text in _SECTION.findall(doc) if title in titles)
    entries = (entry for section in sections for entry in section.items())
    return {name: text for names, text in entries for name in re.findall(r"\w+", names)}


def undocumented(member: Member) -> set[str]:
    """The parameters of a function or a constructor that its docstring omits, or invents."""
    node, doc = member.node, member.doc
    if isinstance(node, ast.ClassDef):
        members = _members(node.body)
        if "__init__" not in members:
            bare = {name for name, field in members.items() if _is_field(field) and not field.doc}
            return bare - _explained(doc, "Parameters", "Attributes").keys()
        node, doc = members["__init__"].node, f"{doc}\n{members['__init__'].doc}"
    if not isinstance(node, ast.FunctionDef):
        return set()
    taken = {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)} - {"self"}
    return taken ^ _explained(doc, "Parameters").keys()


def _signature(name: str, function: ast.FunctionDef) -> str:
    arguments = deepcopy(function.args)
    arguments.args = [each for each in arguments.args if each.arg not in ("self", "cls")]
    returns = "" if function.name == "__init__" else f" -> {_type(function.returns)}"
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg) and each.annotation:
            each.annotation = ast.Name(_type(each.annotation))
    spaced = re.sub(r"(?<=[\w\]])=", " = ", ast.unparse(arguments))
    return f"{name}({spaced}){returns}"


def _type(annotation: ast.expr) -> str:
    """Without the quotes around names that are imported only for type checking."""
    text = ast.unparse(annotation)
    return text if "Literal" in text else text.replace("'", "")


def _code(text: str) -> str:
    """A block that the manual's tests do not run. A long signature gets a line a parameter."""
    if len(text) > WIDTH and (call := re.fullmatch(r"(\w+)\((.*)\)( -> .*)?", text)):
        parameters = re.sub(r", (?=\*|\w+: )", ",\n    ", call[2])
        text = f"{call[1]}(\n    {parameters},\n){call[3] or ''}"
    return f"```py\n{text}\n```"


def _prose(doc: str, omit: tuple[str, ...] = ()) -> Iterator[str]:
    yield _SECTION.sub("", doc).strip()
    for title, text in _SECTION.findall(doc):
        if title in omit:
            continue
        if entries := _entries(text):
            yield from _list(title, entries)
        else:
            yield f"{title}: {text.strip()}"


def _list(title: str, entries: dict[str, str]) -> Iterator[str]:
    items = (f"`{name}`: {' '.join(text.split())}".rstrip(": ") for name, text in entries.items())
    if entries:
        yield f"{title}:\n\n" + "\n".join(wrapped(item, "- ") for item in items)


def _attribute(member: Member) -> str:
    """Its name, with its type and its default where the source gives them plainly."""
    node = member.node
    annotation = node.returns if isinstance(node, ast.FunctionDef) else None
    if isinstance(node, ast.AnnAssign):
        annotation = node.annotation
    text = f"{member.name}: {_type(annotation)}" if annotation else member.name
    default = getattr(node, "value", None)
    if isinstance(default, ast.Call):
        default = next((word.value for word in default.keywords if word.arg == "default"), None)
    in_class = not ast.unparse(node).startswith("self.")
    return f"{text} = {ast.unparse(default)}" if default and in_class else text


def _is_method(member: Member) -> bool:
    node = member.node
    return isinstance(node, ast.FunctionDef) and not any(
        ast.unparse(decorator).endswith("property") for decorator in node.decorator_list
    )


def _describe_class(cls: Member) -> Iterator[str]:
    members = _members(cls.node.body)
    constructor = members.pop("__init__", None)
    if constructor:
        yield _code(_signature(cls.name, constructor.node))
        assigned = _members(constructor.node.body, "self.")
        members = {name: each for name, each in assigned.items() if each.doc} | members
    else:
        bases = ", ".join(map(ast.unparse, cls.node.bases))
        yield _code(f"class {cls.name}({bases})" if bases else f"class {cls.name}")
    # A record's parameters are its attributes, which are listed once, with their types.
    listed = ("Attributes",) if constructor else ("Attributes", "Parameters")
    explained = _explained(cls.doc, *listed)
    yield from _prose(cls.doc, omit=listed)
    yield from _prose(constructor.doc if constructor else "")
    methods = [each for each in members.values() if _is_method(each)]
    attributes = [each for each in members.values() if not _is_method(each)]
    documented = [each for each in attributes if each.doc or not isinstance(each.node, ast.Assign)]
    entries = {_attribute(each): each.doc or explained.pop(each.name, "") for each in documented}
    yield from _list("Attributes", entries | explained)
    for method in methods:
        yield f"#### {cls.name}.{method.name}"
        yield _code(_signature(method.name, method.node))
        yield from _prose(method.doc)


def _describe(member: Member) -> Iterator[str]:
    yield f"### {member.name}"
    if isinstance(member.node, ast.ClassDef):
        yield from _describe_class(member)
        return
    if isinstance(member.node, ast.FunctionDef):
        yield _code(_signature(member.name, member.node))
    else:
        yield _code(ast.unparse(member.node))
    yield from _prose(member.doc)


def _section(path: str) -> str:
    package, _, rest = path.partition(".")
    if package != "svpen_core":
        return f"The package {package}"
    return next((name for name, starts in SECTIONS.items() if rest.startswith(starts)), COMPONENTS)


def python_page() -> str:
    sections: dict[str, list[Member]] = {SOLVING: [], COMPONENTS: [], SOLVERS: []}
    for package in PACKAGES:
        for path, member in public_names(package).items():
            sections.setdefault(_section(path), []).append(member)
    contents, blocks = [], []
    for title, members in sections.items():
        members.sort(key=lambda member: member.name.lower())
        contents.append(wrapped(f"**{title}:** {', '.join(f'`{m.name}`' for m in members)}", "- "))
        blocks += [f"## {title}", *(block for member in members for block in _describe(member))]
    return "\n\n".join(filter(None, [INTRODUCTION, "\n".join(contents), *blocks])) + "\n"
