"""Irreversibly confines the calling process: Landlock for files, seccomp for system calls, and no capabilities.

No mechanism suffices alone. The constants are from linux/landlock.h, linux/prctl.h and seccomp.h.
"""

import ctypes
import errno
import fcntl
import os
import signal
import struct
from collections.abc import Iterable
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)
_PIDFD_OPEN, _CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 434, 444, 445, 446
_WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_FILE, _MAKE_FILE, _TRUNCATE = (1 << bit for bit in (1, 2, 3, 5, 8, 14))
_SET_PARENT_DEATH_SIGNAL, _SET_NO_NEW_PRIVILEGES = 1, 38
_CAPABILITY_VERSION = 0x20080522
_ALLOW, _RETURN_ERRNO, _MASKED_EQUAL = 0x7FFF0000, 0x00050000, 7
_ALL_BITS = 2**32 - 1

# Nothing here opens a socket, starts a process or thread, signals, or changes a file's owner, mode or times.
_ALLOWED_SYSCALLS = (
    *("read", "readv", "pread64", "write", "writev", "lseek", "close", "dup", "dup2", "dup3", "ftruncate", "fsync"),
    *("stat", "lstat", "fstat", "newfstatat", "statx", "access", "faccessat", "faccessat2", "readlink", "readlinkat"),
    *("getdents64", "getcwd", "unlink", "unlinkat", "mmap", "munmap", "mremap", "mprotect", "madvise", "brk", "futex"),
    *("rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sigaltstack", "alarm", "setitimer", "restart_syscall"),
    *("clock_gettime", "clock_getres", "clock_nanosleep", "nanosleep", "gettimeofday", "time", "times", "getrusage"),
    *("getpid", "gettid", "getuid", "geteuid", "getgid", "getegid", "getrandom", "uname", "sysinfo"),
    *("sched_getaffinity", "sched_yield", "exit", "exit_group"),
)
# Calls allowed where (argument & mask) == value.
_CONDITIONAL_SYSCALLS = (
    # Before its third version, Landlock lets a read-only open truncate a file.
    ("openat", 2, os.O_TRUNC, 0),
    ("openat", 2, os.O_ACCMODE, os.O_WRONLY),
    ("openat", 2, os.O_ACCMODE, os.O_RDWR),
    # F_SETOWN is left out because it can signal another process.
    *(("fcntl", 1, _ALL_BITS, how) for how in (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_DUPFD_CLOEXEC)),
    ("prlimit64", 0, _ALL_BITS, 0),
)


class Confinement:
    """Built once in the fork server, so that `confine_process` is cheap in each child."""

    def __init__(self, readable_paths: Iterable[Path]) -> None:
        self._readable_paths = [path for path in readable_paths if path.exists()]
        version = _call_libc("Landlock", "syscall", _CREATE_RULESET, None, 0, 1)
        self._file_rights = (1 << {1: 13, 2: 14}.get(version, 15)) - 1
        self._seccomp = ctypes.CDLL("libseccomp.so.2")
        self._seccomp.seccomp_init.restype = ctypes.c_void_p
        self._filter = ctypes.c_void_p(self._seccomp.seccomp_init(_RETURN_ERRNO | errno.EPERM))
        for name in _ALLOWED_SYSCALLS:
            self._add_syscall_rule(name, _ALLOW)
        for name, argument, mask, value in _CONDITIONAL_SYSCALLS:
            self._add_syscall_rule(name, _ALLOW, struct.pack("IIQQ", argument, _MASKED_EQUAL, mask, value))
        # Python tolerates ENOTTY from a terminal check, but not EPERM.
        self._add_syscall_rule("ioctl", _RETURN_ERRNO | errno.ENOTTY)

    def confine_process(self, scratch_directory: Path) -> None:
        _call_libc("the parent-death signal", "prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
        _call_libc("no_new_privs", "prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        ruleset = _call_libc("Landlock", "syscall", _CREATE_RULESET, struct.pack("Q", self._file_rights), 8, 0)
        rights = {path: _READ_FILE | (_READ_DIR if path.is_dir() else 0) for path in self._readable_paths}
        rights[Path(os.devnull)] = _READ_FILE | _WRITE_FILE
        rights[scratch_directory] = _READ_FILE | _READ_DIR | _WRITE_FILE | _MAKE_FILE | _REMOVE_FILE | _TRUNCATE
        for path, allowed in rights.items():
            descriptor = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", allowed & self._file_rights, descriptor)
            _call_libc("Landlock", "syscall", _ADD_RULE, ruleset, 1, rule, 0)
            os.close(descriptor)
        _call_libc("Landlock", "syscall", _RESTRICT_SELF, ruleset, 0)
        os.close(ruleset)
        header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
        _call_libc("dropping capabilities", "capset", header, bytes(24))
        _check_seccomp(self._seccomp.seccomp_load(self._filter))

    def _add_syscall_rule(self, name: str, action: int, condition: bytes | None = None) -> None:
        number = self._seccomp.seccomp_syscall_resolve_name(name.encode())
        # A negative number is a call that this architecture does not have.
        if number >= 0:
            _check_seccomp(
                self._seccomp.seccomp_rule_add_array(self._filter, action, number, int(bool(condition)), condition)
            )


def open_pidfd(pid: int) -> int:
    """`os.pidfd_open`, which conda's builds of Python lack."""
    return _call_libc("pidfd_open", "syscall", _PIDFD_OPEN, pid, 0)


def _call_libc(feature: str, function: str, *arguments: object) -> int:
    c_arguments = (ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    if (result := getattr(_LIBC, function)(*c_arguments)) < 0:
        raise OSError(f"{feature} is not available ({os.strerror(ctypes.get_errno())})")
    return result


def _check_seccomp(result: int) -> None:
    if result < 0:
        raise OSError(f"seccomp is not available ({os.strerror(-result)})")
