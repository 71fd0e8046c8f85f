"""Usage: intercept_syncs.py SOCKET COMMAND...

Executes COMMAND under a seccomp filter that passes its fsync and fdatasync calls to a supervisor.
The filter's listener descriptor is sent to the Unix socket SOCKET. This needs no privileges.
"""

import ctypes
import os
import socket
import struct
import sys

# The numbers of seccomp, fsync and fdatasync.
SYSTEM_CALLS = {"x86_64": (317, 74, 75), "aarch64": (277, 82, 83)}
PR_SET_NO_NEW_PRIVS = 38
SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER = 1, 8
SECCOMP_RET_ALLOW, SECCOMP_RET_USER_NOTIF = 0x7FFF0000, 0x7FC00000
BPF_LOAD_WORD, BPF_JUMP_IF_EQUAL, BPF_RETURN = 0x20, 0x15, 0x06


def install_filter() -> int:
    """Returns the listener descriptor."""
    seccomp, fsync, fdatasync = SYSTEM_CALLS[os.uname().machine]
    instructions = [
        (BPF_LOAD_WORD, 0, 0, 0),  # the system call's number
        (BPF_JUMP_IF_EQUAL, 2, 0, fsync),
        (BPF_JUMP_IF_EQUAL, 1, 0, fdatasync),
        (BPF_RETURN, 0, 0, SECCOMP_RET_ALLOW),
        (BPF_RETURN, 0, 0, SECCOMP_RET_USER_NOTIF),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    listener = libc.syscall(seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, program)
    if listener < 0:
        raise OSError(ctypes.get_errno(), "cannot install a seccomp filter with a listener")
    return listener


if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(sys.argv[1].replace("@", "\0", 1))
        socket.send_fds(connection, [b"listener"], [install_filter()])
    os.execvp(sys.argv[2], sys.argv[2:])
