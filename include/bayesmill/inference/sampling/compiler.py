"""numba options for the kernels, and the directory in which their machine code is cached."""

import os
import tempfile
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

# Kernels never allocate, so they need no reference counts, which threads would contend for. The only fast-math flag
# is fused multiply-add: the others assume that there is no -inf, and reorder sums.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False, "no_cfunc_wrapper": True}

#: Decorates a function that only kernels call. Omitting its Python wrapper shortens the first compilation.
compile_subroutine = numba.njit(no_cpython_wrapper=True, **_OPTIONS)
_SHARED_MODULES = ("compiler", "elementwise", "node_math", "particles/layout", "simd")


@cache
def _hash_shared_sources() -> int:
    return zlib.crc32(b"".join((Path(__file__).parent / f"{name}.py").read_bytes() for name in _SHARED_MODULES))


class _KernelCache(FunctionCache):
    def _index_key(self, sig: Any, codegen: Any) -> Any:
        """numba checks only the kernel's own file for changes, and not the subroutines that it imports."""
        return super()._index_key(sig, codegen), _hash_shared_sources()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Skip `refresh`, which imports SciPy and the whole compiler, and takes longer than most commands' work.

        Machine code without reference counts needs neither. numba holds its compiler lock during this call.
        """
        target_context.refresh = lambda: None
        try:
            return super().load_overload(sig, target_context)
        finally:
            del target_context.refresh


def _compile_with_cache(function: Callable[..., Any]) -> Callable[..., Any]:
    kernel = numba.njit(cache=True, **_OPTIONS)(function)
    kernel._cache = _KernelCache(function)
    return kernel


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first call. Cache beside the source, else in the user's cache, else in a temporary directory."""
    try:
        return _compile_with_cache(function)
    except RuntimeError:  # The install and the home directory are both read-only, as in many containers.
        directory = _create_private_cache_directory()
    if directory is None:
        return numba.njit(**_OPTIONS)(function)
    configured_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(directory)
    try:
        return _compile_with_cache(function)
    finally:
        numba.config.CACHE_DIR = configured_directory


def _create_private_cache_directory() -> Path | None:
    """Cached code is executed, so return None if another user has access to the directory."""
    try:
        directory = Path(tempfile.gettempdir()) / f"bayesmill-kernels-{os.getuid()}"
        directory.mkdir(mode=0o700, exist_ok=True)
        status = directory.lstat()
    except OSError:
        return None
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
    return directory if is_private and os.access(directory, os.W_OK) else None
