"""The built binary: as a service, and as a command."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from signal import Signals
from typing import Any

from support import ROOT
from support.clock import TIMEOUT_S
from support.control import Control

BINARY = Path(os.environ.get("NXWRITER", ROOT / "bin/nxwriter")).resolve()


def nxwriter(*args: Any, **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end. Options are those of subprocess.run."""
    defaults = {"capture_output": True, "text": True, "timeout": TIMEOUT_S}
    return subprocess.run([BINARY, *map(str, args)], **defaults | options)


class Writer:
    """One `nxwriter serve`, which can be ended and started again with the same settings.

    Keywords are flags (max_jobs=1), and None leaves a flag out. The wrapper is a
    command that execs the binary, such as prlimit.
    """

    def __init__(
        self,
        control: Control,
        output: Path,
        log_path: Path,
        *args: str,
        env: dict[str, str] | None = None,
        wrapper: Sequence[str] = (),
        binary: Path = BINARY,
        **flags: Any,
    ) -> None:
        self.control, self.output, self.log_path = control, output, log_path
        self.args, self.env, self.wrapper, self.binary = args, env or {}, wrapper, binary
        self.flags = {
            "brokers": control.broker.address,
            "command_status_topic": control.command_topic,
            "job_pool_topic": control.pool_topic,
            "pool_group": control.pool_group,
            "hdf_output_prefix": output,
            "time_after_stop": "1s",
            "status_master_interval": "250ms",
        } | flags
        self.process: subprocess.Popen[bytes] | None = None
        self.service_id = ""
        self._should_run = False
        control.checks.append(self.check_alive)

    def start(self, wait: bool = True) -> None:
        """With wait, returns after the first status."""
        flag_values = {
            name.replace("_", "-"): value for name, value in self.flags.items() if value is not None
        }
        flags = [f"--{name}={value}" for name, value in flag_values.items()]
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.wrapper, self.binary, "serve", *flags, *self.args],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self.env,
                cwd=self.log_path.parent,
            )
        self._should_run = True
        if wait:
            self.wait_for_status()

    def wait_for_status(self) -> None:
        self.service_id = self.control.wait(self._find_service_id, "the writer's first status")

    def signal(self, number: Signals) -> None:
        """After any signal but SIGSTOP and SIGCONT, an exit is no failure."""
        if number not in (Signals.SIGSTOP, Signals.SIGCONT):
            self._should_run = False
        self.process.send_signal(number)

    def wait(self, timeout: float = TIMEOUT_S) -> int:
        """Waits for the exit, and returns its code."""
        self._should_run = False
        return self.process.wait(timeout)

    def stop(self, number: Signals = Signals.SIGTERM) -> int:
        self.signal(number)
        return self.wait()

    def kill(self) -> None:
        self.stop(Signals.SIGKILL)

    def restart(self, number: Signals = Signals.SIGKILL) -> None:
        self.stop(number)
        self.start()

    def read_log(self) -> str:
        """The output of all its processes."""
        return self.log_path.read_text(errors="replace")

    def check_alive(self) -> None:
        if self._should_run and self.process.poll() is not None:
            self._should_run = False
            raise AssertionError(f"the writer exited unexpectedly, with code {self.process.returncode}")

    def _find_service_id(self) -> str | None:
        ids = (status["service_id"] for status in self.control.list_reports("status"))
        return next((id_ for id_ in ids if f"pid:{self.process.pid}-" in id_), None)
