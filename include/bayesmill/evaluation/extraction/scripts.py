"""Extracts the Python script from a reply, and detects the libraries that it uses from its syntax tree."""

import ast
import builtins
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence

from bayesmill.sandbox.former_names import PGMPY_FORMER_NAMES, PYAGRUM_FORMER_NAME

_FENCE = r"^[ \t]*+(?:```++|~~~++)"
_BLOCK = re.compile(
    # A mid-line fence followed by more words is a mention, as in the prompt, and opens no block.
    rf"(?:{_FENCE}|```(?=[\w+-]{{0,30}}+[ \t]*+$))"
    r"[ \t]{0,9}(?P<language>[\w+-]{0,30}+)[^\n`~]{0,200}\n"
    rf"(?P<fenced>.*?)(?:{_FENCE}|```[ \t]*+$|\Z)"
    # A tag opens a block only at the start or the end of a line, and the next fence or opening tag cancels it.
    r"|(?:^[ \t]*+(?:<pre>)?<code>|<code>(?=[ \t]*+$))"
    rf"(?P<tagged>.*?)(?:(?P<closing></code>)|(?={_FENCE}|```[\w+-]{{0,30}}+$|^[ \t]*+<code>|<code>$)|\Z)",
    re.DOTALL | re.MULTILINE,
)
_INLINE_CODE = re.compile(r"<code>((?:(?!</?code>).)*+)</code>", re.DOTALL)
_BUILT_IN_NAMES = frozenset({*dir(builtins), "__file__"})
_PYTHON_LANGUAGE_TAGS = ("python", "python3", "py", "py3")
_PRINT_CALL = re.compile(r"print *\(|stdout\.write")
#: Longer text is not parsed.
_MAX_SCRIPT_CHARACTERS = 2_000_000


def find_script(reply: str) -> str | None:
    """Return the last Python block that prints, which skips install commands, sample output and earlier drafts."""
    blocks = _find_blocks(reply.replace("\r\n", "\n"))
    if not blocks:
        return reply if _PRINT_CALL.search(reply) and _parse_script(reply) else None
    last_index = max((index for index, code in enumerate(blocks) if _PRINT_CALL.search(code)), default=len(blocks) - 1)
    # Prepend earlier blocks until every name is defined, for a script that is split into steps.
    first_index, undefined_names = last_index, _collect_names(blocks[last_index])[1] if last_index else set()
    while undefined_names and first_index:
        first_index -= 1
        defined, used = _collect_names(blocks[first_index])
        undefined_names |= used
        undefined_names -= defined
    return blocks[last_index] if undefined_names else "\n\n".join(blocks[first_index : last_index + 1])


def _find_blocks(reply: str) -> list[str]:
    """Return the blocks marked as Python, else the unmarked ones that print, else the inline code that prints."""
    marked, unmarked = [], []
    for block in _BLOCK.finditer(reply):
        code = _dedent_code(block["fenced"] or block["tagged"] or "")
        if (block["language"] or "").lower() in _PYTHON_LANGUAGE_TAGS:
            marked.append(code)
        is_delimited = block["fenced"] or block["closing"]
        if not block["language"] and _PRINT_CALL.search(code) and (is_delimited or _parse_script(code)):
            unmarked.append(code)
    return marked or unmarked or list(map(_dedent_code, filter(_PRINT_CALL.search, _INLINE_CODE.findall(reply))))


def _dedent_code(code: str) -> str:
    return textwrap.dedent(code).strip("\n")


def _collect_names(code: str) -> tuple[set[str], set[str]]:
    """Return the names that `code` defines, and those that it uses without defining."""
    defined: set[str] = set()
    used: set[str] = set()
    for node in ast.walk(_parse_script(code) or ast.Pass()):
        match node:
            case ast.Name(name, ast.Load()):
                used.add(name)
            case ast.alias(name, alias):
                defined.add(alias or name.partition(".")[0])
            case ast.Name(name) | ast.arg(name) | ast.FunctionDef(name) | ast.ClassDef(name):
                defined.add(name)
            case ast.ExceptHandler(name=str(name)):
                defined.add(name)
    return defined, used - defined - _BUILT_IN_NAMES


def detect_library(scripts: Sequence[str]) -> str | None:
    """Return "pgmpy", "pyagrum", "both", "numpy" or "none", or None if no script is valid Python."""
    trees = [tree for tree in map(_parse_script, scripts) if tree]
    if not trees:
        return None
    modules: set[str] = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            modules.add(node.module or "")
    packages = {module.partition(".")[0].lower() for module in modules}
    if {"pgmpy", "pyagrum"} <= packages:
        return "both"
    return next((name for name in ("pgmpy", "pyagrum", "numpy") if name in packages), "none")


def find_former_names(scripts: Sequence[str]) -> str | None:
    """Return the former library names that the scripts depend on, comma-separated, or None if there are none."""
    names = {name for tree in map(_parse_script, scripts) if tree for name in _iterate_former_names(tree)}
    return ", ".join(sorted(names)) or None


def _iterate_former_names(tree: ast.Module) -> Iterator[str]:
    loaded = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    defined = {node.name for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}
    pending: list[ast.AST] = [tree]
    imports: list[tuple[str, ast.alias]] = []
    attributes = set()
    while pending:
        match node := pending.pop():
            case ast.Try(body=body, handlers=[ast.ExceptHandler(body=[ast.Import() | ast.ImportFrom(), *_]), *_]):
                # The handler covers a failing import. Former `...Network` classes import, and fail only when called.
                imports += [
                    (statement.module or "", alias)
                    for statement in body
                    if isinstance(statement, ast.ImportFrom)
                    for alias in statement.names
                    if alias.name.endswith("Network")
                ]
                continue
            case ast.Import(aliases):
                imports += [(alias.name, alias) for alias in aliases]
            case ast.ImportFrom(str(module), aliases):
                imports += [(module, alias) for alias in aliases]
            case ast.Attribute(attr=name):
                attributes.add(name)
        pending += ast.iter_child_nodes(node)
    for module, alias in imports:
        package = module.partition(".")[0]
        if package == PYAGRUM_FORMER_NAME:
            yield package
        elif package == "pgmpy":
            for name in PGMPY_FORMER_NAMES:
                is_imported = alias.name == name and (name.endswith("Model") or (alias.asname or name) in loaded)
                if is_imported or name in attributes or (alias.name == "*" and name in loaded and name not in defined):
                    yield name


def _parse_script(code: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code) if len(code) <= _MAX_SCRIPT_CHARACTERS else None
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None
