"""Imports the current source of a `python/` teacher, even if this process has loaded an earlier version."""

import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from importlib.util import cache_from_source
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import psutil

from bayesmill.errors import InputError
from bayesmill.llm.spec import ModelSpec

_LIBRARY_DIRECTORIES = {"site-packages", "dist-packages"}
_PROTECTED_PACKAGES = {"bayesmill", "__main__", "__mp_main__"}
#: User modules that a teacher imported. They may cache data files, so every load executes them again.
_teacher_modules: set[str] = set()


def import_teacher(model: ModelSpec) -> Any:
    directories = [str(model.spec_directory.resolve()), str(Path.cwd())]
    invalidate_caches()
    _unload_stale_modules(model, directories)
    other_paths = list(sys.path)
    sys.path[:0] = directories
    try:
        with track_imports():
            return resolve_name(model.model)
    finally:
        # The directories stay at the end of `sys.path`, because the teacher may import sibling modules when called.
        sys.path[:] = dict.fromkeys([*other_paths, *sys.path[len(directories) :], *directories])


@contextmanager
def track_imports() -> Iterator[None]:
    names_before = set(sys.modules)
    try:
        yield
    finally:
        for name in set(sys.modules) - names_before:
            if source := _find_user_source(name):
                _teacher_modules.add(name)
                _remove_bytecode(source)


def _unload_stale_modules(model: ModelSpec, directories: list[str]) -> None:
    package = re.split(r"[.:]", model.model)[0]
    module_spec = PathFinder.find_spec(package, directories)
    if module_spec and module_spec.origin and package not in _teacher_modules:
        loaded_path = getattr(sys.modules.get(package), "__file__", module_spec.origin)
        if loaded_path is None or Path(loaded_path).resolve() != Path(module_spec.origin).resolve():
            raise InputError(
                f"{model.name}: another module named {package!r} is already in use. Rename {module_spec.origin}."
            )
    # A module that the user's program imported may hold its state, so it is reloaded only after an edit.
    sources = {
        name: source
        for name in list(sys.modules)
        if (source := _find_user_source(name)) and _is_teacher_module(name, source, package, directories)
    }
    # Linux gives the boot time in whole seconds, which makes this up to a second early.
    started_at = psutil.Process().create_time() + 1
    if any(source.stat().st_mtime > started_at for name, source in sources.items() if name not in _teacher_modules):
        _teacher_modules.update(sources)
    for name in _teacher_modules:
        if source := _find_user_source(name):
            _remove_bytecode(source)
        sys.modules.pop(name, None)
        parent_name, _, attribute = name.rpartition(".")
        # `from package import module` would find the old module as an attribute.
        if parent_name in sys.modules and parent_name not in _teacher_modules:
            vars(sys.modules[parent_name]).pop(attribute, None)
    _teacher_modules.clear()


def _is_teacher_module(name: str, source: Path, package: str, directories: list[str]) -> bool:
    """Whether the module is in the teacher's package, or was imported from one of `directories`."""
    root = name.partition(".")[0]
    paths = [Path(directory, root) for directory in directories]
    return root == package or any(source == path.with_suffix(".py") or source.is_relative_to(path) for path in paths)


def _find_user_source(name: str) -> Path | None:
    """The source file of a loaded module, unless it belongs to Python, an installed library or this program."""
    # Not getattr, which makes a lazy module import more.
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    if not isinstance(file, str) or not file.endswith(".py") or any(part in file for part in _LIBRARY_DIRECTORIES):
        return None
    if name.partition(".")[0] in _PROTECTED_PACKAGES or file.startswith(sysconfig.get_path("stdlib")):
        return None
    return Path(file) if Path(file).is_file() else None


def _remove_bytecode(source: Path) -> None:
    """Python validates bytecode by the source's size and whole seconds, and so misses a quick edit of one digit."""
    with suppress(OSError):
        Path(cache_from_source(str(source))).unlink()
