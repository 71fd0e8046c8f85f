"""Output directories whose power can be cut: a simulated disk, and a real ext4 on a loop device."""

import fcntl
import os
import random
import select
import shutil
import socket
import stat
import struct
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from support.broker import make_unique_name
from support.writer import Writer

SECTOR_BYTES = 512
SECCOMP_IOCTL_NOTIF_RECV, SECCOMP_IOCTL_NOTIF_SEND = 0xC0502100, 0xC0182101
NOTIFICATION = struct.Struct("QIIiIQ6Q")  # id, thread, flags, number, architecture, instruction, arguments

type Node = tuple[int, bytes | None]
"""An inode and its contents, which are None for a directory."""


class SimulatedDisk:
    """Records what each sync of a writer makes durable. A power cut drops or tears all the rest.

    It promises only what POSIX does: a file's sync covers its contents, and a directory's sync its entries.
    """

    def __init__(self, directory: Path, seed: int) -> None:
        self.directory = directory
        self._random = random.Random(seed)
        self._lock = threading.Lock()
        self._descriptors: dict[int, int] = {}  # by inode; they keep inode numbers from being reused
        self._contents: dict[int, bytes] = {}
        self._entries: dict[int, dict[str, int]] = {}
        self._syncs_until_freeze: int | None = None
        self._is_frozen = threading.Event()
        self._is_closed = False
        self._root = self._track(directory)
        address = make_unique_name("syncs")
        self._server = socket.create_server(f"\0{address}", family=socket.AF_UNIX)
        self.wrapper = [sys.executable, "-IS", Path(__file__).with_name("intercept_syncs.py"), f"@{address}"]
        self._supervisor = threading.Thread(target=self._supervise)
        self._supervisor.start()

    @staticmethod
    def find_obstacle() -> str | None:
        """Returns why this system cannot intercept syncs, if it cannot."""
        code = "import intercept_syncs; intercept_syncs.install_filter()"
        probe = subprocess.run(
            [sys.executable, "-Bc", code], cwd=Path(__file__).parent, capture_output=True, text=True
        )
        return probe.stderr if probe.returncode else None

    def close(self) -> None:
        self._is_closed = True
        self._supervisor.join()
        self._server.close()
        for descriptor in self._descriptors.values():
            os.close(descriptor)

    def cut_power(self, writer: Writer) -> None:
        """Kills the writer, now or during one of its next syncs, and leaves what the disk would hold."""
        if self._random.random() < 0.6:
            self._syncs_until_freeze = self._random.randrange(4)
            self._is_frozen.wait(0.3)
        writer.kill()
        with self._lock:
            survival_rate = self._random.choice([0, 0.1, 0.5, 0.5, 0.9])
            image = dict(self._build_image(self.directory, self._root, survival_rate))
            self._apply_image(self._make_renames_atomic(image))
            self._syncs_until_freeze = None
            self._is_frozen.clear()
        self.sync_all()

    def sync_all(self) -> None:
        with self._lock:
            for descriptor in self._descriptors.values():
                os.close(descriptor)
            self._descriptors, self._contents, self._entries = {}, {}, {}
            for path in self.directory, *self.directory.rglob("*"):
                with suppress(FileNotFoundError):
                    self._record_sync(path)

    def _supervise(self) -> None:
        poller = select.poll()
        poller.register(self._server, select.POLLIN)
        while not self._is_closed:
            for descriptor, events in poller.poll(100):
                if descriptor == self._server.fileno():
                    with self._server.accept()[0] as connection:
                        for listener in socket.recv_fds(connection, 16, 1)[1]:
                            poller.register(listener, select.POLLIN)
                elif events & select.POLLIN:
                    with (
                        self._lock,
                        suppress(FileNotFoundError, ProcessLookupError),
                    ):  # the call was interrupted
                        self._handle_sync(descriptor)
                else:  # the process has exited
                    poller.unregister(descriptor)
                    os.close(descriptor)

    def _handle_sync(self, listener: int) -> None:
        notification = bytearray(NOTIFICATION.size)
        fcntl.ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, notification)
        call_id, thread_id, *_, descriptor = NOTIFICATION.unpack(notification)[:7]
        if self._syncs_until_freeze == 0:
            self._is_frozen.set()
            return
        if self._syncs_until_freeze:
            self._syncs_until_freeze -= 1
        self._record_sync(Path(f"/proc/{thread_id}/fd/{descriptor}"))
        fcntl.ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, struct.pack("QqiI", call_id, 0, 0, 0))

    def _track(self, path: Path | str, directory: int | None = None) -> int:
        descriptor = os.open(path, os.O_RDONLY, dir_fd=directory)
        inode = os.fstat(descriptor).st_ino
        if self._descriptors.setdefault(inode, descriptor) != descriptor:
            os.close(descriptor)
        return inode

    def _is_directory(self, inode: int) -> bool:
        return stat.S_ISDIR(os.fstat(self._descriptors[inode]).st_mode)

    def _read_entries(self, inode: int) -> dict[str, int]:
        entries = {}
        for name in os.listdir(self._descriptors[inode]):
            with suppress(FileNotFoundError):
                entries[name] = self._track(name, self._descriptors[inode])
        return entries

    def _read_contents(self, inode: int) -> bytes:
        return Path(f"/proc/self/fd/{self._descriptors[inode]}").read_bytes()

    def _record_sync(self, path: Path) -> None:
        inode = self._track(path)
        if self._is_directory(inode):
            self._entries[inode] = self._read_entries(inode)
        else:
            self._contents[inode] = self._read_contents(inode)

    def _build_image(self, path: Path, inode: int, survival_rate: float) -> Iterator[tuple[Path, Node]]:
        """Yields each surviving path below a directory."""
        is_current = self._random.random() < survival_rate
        for name, child in (
            self._read_entries(inode) if is_current else self._entries.get(inode, {})
        ).items():
            if self._is_directory(child):
                yield path / name, (child, None)
                yield from self._build_image(path / name, child, survival_rate)
            else:
                yield path / name, (child, self._tear(child, survival_rate))

    def _tear(self, inode: int, survival_rate: float) -> bytes:
        durable, current = self._contents.get(inode, b""), self._read_contents(inode)
        size = len(current if self._random.random() < survival_rate else durable)
        old = np.frombuffer(durable[:size].ljust(size, b"\0"), np.uint8)
        new = np.concatenate([np.frombuffer(current[:size], np.uint8), old[len(current) :]])
        survives = np.random.default_rng(self._random.getrandbits(32)).random(size // SECTOR_BYTES + 1)
        return np.where(np.repeat(survives < survival_rate, SECTOR_BYTES)[:size], new, old).tobytes()

    @staticmethod
    def _make_renames_atomic(image: dict[Path, Node]) -> dict[Path, Node]:
        """Removes the old path of a directory that has survived under both its old and its new path."""
        path_counts = Counter(inode for inode, contents in image.values() if contents is None)
        old_paths = [
            path for path, (inode, _) in image.items() if path_counts[inode] > 1 and not path.exists()
        ]
        top_paths = [path for path in old_paths if path.parent not in old_paths]
        return {path: node for path, node in image.items() if not any(map(path.is_relative_to, top_paths))}

    def _apply_image(self, image: dict[Path, Node]) -> None:
        """A file that keeps its name keeps its inode, by which a job recognises its file."""
        for path in sorted(self.directory.rglob("*"), reverse=True):
            if path.is_dir() and path not in image:
                path.rmdir()
            elif path.is_file() and image.get(path, (None,))[0] != path.stat().st_ino:
                path.unlink()
        for path, (inode, contents) in image.items():
            if contents is None:
                path.mkdir(exist_ok=True)
            elif not path.exists() or contents != self._read_contents(inode):
                path.touch()
                mode = path.stat().st_mode
                path.chmod(0o600)
                with path.open("r+b") as file:  # ext4 flushes a file that is truncated and rewritten
                    file.truncate(file.write(contents))
                path.chmod(mode)


class LoopDisk:
    """An ext4 image. A copy of the mounted image has what was synced and lacks the page cache."""

    wrapper = ()

    def __init__(self, directory: Path, seed: int) -> None:
        self.directory, self._image = directory, directory.with_suffix(".ext4")
        self._random = random.Random(seed)
        subprocess.run(
            ["mkfs.ext4", "-q", "-E", "lazy_itable_init=0", self._image, "400M"],
            check=True,
            capture_output=True,
        )
        self._mount()
        (directory / "lost+found").rmdir()

    @staticmethod
    def find_obstacle() -> str | None:
        if os.geteuid() != 0 or not shutil.which("mkfs.ext4") or not shutil.which("losetup"):
            return "mounting a loop device needs root, mkfs.ext4 and losetup"
        probe = subprocess.run(["losetup", "--find"], capture_output=True, text=True)
        return probe.stderr if probe.returncode else None

    def close(self) -> None:
        subprocess.run(["umount", "--lazy", self.directory], check=True)
        self._image.unlink()

    def cut_power(self, writer: Writer) -> None:
        time.sleep(self._random.uniform(0, 0.01))
        writer.kill()
        copy = self._image.with_suffix(".copy")
        subprocess.run(["cp", "--sparse=always", self._image, copy], check=True)
        self.close()
        copy.rename(self._image)
        self._mount()

    def sync_all(self) -> None:
        subprocess.run(["sync", "--file-system", self.directory], check=True)

    def _mount(self) -> None:
        # Without periodic commits, the image does not change while it is copied.
        subprocess.run(["mount", "-o", "loop,commit=600", self._image, self.directory], check=True)
