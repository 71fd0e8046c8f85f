"""Apache Kafka clusters of a test's own, run by scripts/kafka.sh."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from signal import Signals

from support import ROOT
from support.broker import Broker


class Cluster:
    """Nodes count from 1; a method given none acts on all. Ports survive a restart."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def start(self, nodes: int = 1, secure: bool = False, settings: dict[str, str] | None = None) -> None:
        """Creates the cluster, or starts those of its nodes that are down."""
        options = ["--nodes", str(nodes)] + (["--secure"] if secure else [])
        for key, value in (settings or {}).items():
            options += ["--set", f"{key}={value}"]
        self._run_script("start", *options)

    def stop(self, *nodes: int) -> None:
        self._run_script("stop", *nodes)

    def kill(self, *nodes: int) -> None:
        self._run_script("kill", *nodes)

    def restart(self, *nodes: int) -> None:
        self._run_script("restart", *nodes)

    @contextmanager
    def freeze(self, node: int) -> Iterator[None]:
        """The node keeps its connections and answers nothing, as in a network partition."""
        pid = int((self.directory / f"{node}/pid").read_text())
        os.kill(pid, Signals.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, Signals.SIGCONT)

    @cached_property
    def env(self) -> dict[str, str]:
        """KAFKA_BROKERS and, if secure, KAFKA_{SASL_BROKERS,SSL_BROKERS,USER,PASSWORD,CA,CERT,KEY}."""
        return dict(line.split("=", 1) for line in (self.directory / "env").read_text().splitlines())

    @cached_property
    def broker(self) -> Broker:
        return Broker(self.env["KAFKA_BROKERS"])

    def close(self) -> None:
        if (self.directory / "env").exists():
            self.broker.close()
            self.kill()

    def _run_script(self, action: str, *args: str | int) -> None:
        command = [ROOT / "scripts/kafka.sh", action, self.directory, *map(str, args)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
