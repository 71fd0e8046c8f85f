"""Runs nxingest against a device that the test plays."""

import json
import os
import random
import socket
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from support import ROOT
from support.broker import make_unique_name
from support.clock import TIMEOUT_S

BINARY = Path(os.environ.get("NXINGEST", ROOT / "bin/nxingest")).resolve()


def to_json_lines(rows: Iterable[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


class Ingest:
    """An nxingest process, and the device that it connects to."""

    def __init__(self, directory: Path, **flags: Any) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(TIMEOUT_S)
        self.log_path = directory / f"{make_unique_name('nxingest')}.log"
        address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        flags = {"connect": address, "source": "probe", "once": True} | flags
        if "schema" in flags:
            schema_path = self.log_path.with_suffix(".json")
            schema_path.write_text(json.dumps(flags["schema"]))
            flags["schema"] = schema_path
        arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen([BINARY, *arguments], stderr=log)
        self.accept_connection()

    def accept_connection(self) -> None:
        self.device = self.listener.accept()[0]
        self.device.settimeout(TIMEOUT_S)
        self.device.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, data: bytes, rng: random.Random | None = None) -> None:
        """With rng, sends data in chunks of random length."""
        view = memoryview(data)
        while view:
            size = rng.randint(1, rng.choice([5, 300, 20_000])) if rng else len(view)
            self.device.sendall(view[:size])
            view = view[size:]

    def find_log_entries(self, message: str) -> list[dict[str, Any]]:
        assert not self.process.poll(), self.log_path.read_text()
        entries = map(json.loads, self.log_path.read_text().split("\n")[:-1])
        return [entry for entry in entries if message in entry.get("message", "")]

    def finish(self) -> dict[str, Any]:
        """Disconnects the device, and returns the totals that nxingest logs as it exits."""
        self.device.close()
        assert self.process.wait(2 * TIMEOUT_S) == 0, self.log_path.read_text()
        return self.find_log_entries("finished")[0]

    def wait_for_failure(self) -> str:
        """Waits for exit status 1, and returns the error message."""
        assert self.process.wait(2 * TIMEOUT_S) == 1, self.log_path.read_text()
        return self.log_path.read_text().splitlines()[-1]

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.device.close()
        self.listener.close()
