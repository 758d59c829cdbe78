"""The few functions of Linux's C library that Python does not wrap."""

import ctypes
import errno
import os
import struct

_libc = ctypes.CDLL(None, use_errno=True)

_CAPABILITY_VERSION_3 = 0x20080522


def call(function: str, *args: int | bytes | None) -> int:
    """Raises OSError as the os module would."""
    words = (ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args)
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        number = ctypes.get_errno() or errno.EINVAL
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result


def drop_capabilities() -> None:
    """Leaves the calling thread of root with only the rights of an owner of files."""
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))


def install_filter(seccomp: int, flags: int, program: bytes) -> int:
    """Calls seccomp, whose number differs between processors, with a BPF program."""
    set_mode_filter = 1
    instruction_size = 8
    buffer = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // instruction_size, ctypes.addressof(buffer))
    return call("syscall", seccomp, set_mode_filter, flags, header)


def take_descriptor(process: int, descriptor: int) -> int:
    """Returns a copy of a process's descriptor. Docker refuses this by default."""
    pidfd_open, pidfd_getfd = 434, 438  # on every processor
    handle = call("syscall", pidfd_open, process, 0)
    try:
        return call("syscall", pidfd_getfd, handle, descriptor, 0)
    finally:
        os.close(handle)


def signed(register: int) -> int:
    """Reads a system call's argument as the int that Linux takes it for."""
    return ctypes.c_int(register).value
