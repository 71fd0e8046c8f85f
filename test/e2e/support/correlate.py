"""The definition of nxcorrelate's plain estimator, simulated logs, and its processes."""

import json
import os
import subprocess
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from . import ROOT
from .clock import MS, TIMEOUT_S, wait_until

BINARY = Path(os.environ.get("NXCORRELATE", ROOT / "bin/nxcorrelate")).resolve()
SECOND = 1000 * MS
PLANTED_PAIR = {"monitor", "temperature"}

type Log = Sequence[tuple[int, float]]
"""Samples as (time in ns, value), sorted by time."""


def compute_hayashi_yoshida(first: Log, second: Log) -> float:
    x, y = ([(start, end, b - a) for (start, a), (end, b) in pairwise(log)] for log in (first, second))
    covariance = sum(dx * dy for s, e, dx in x for t, f, dy in y if max(s, t) < min(e, f))
    square_sums = sum(dx**2 for *_, dx in x) * sum(dy**2 for *_, dy in y)
    return covariance / square_sums**0.5 if square_sums else np.nan


def select_window(log: Log, end_ns: int, window_ns: int) -> Log:
    return [(time, value) for time, value in log if end_ns - window_ns < time <= end_ns]


def compute_matrix(logs: Iterable[Log], end_ns: int = 2**62, window_ns: int = 2**62) -> list[list[float]]:
    windows = [select_window(log, end_ns, window_ns) for log in logs]
    return [[compute_hayashi_yoshida(first, second) for second in windows] for first in windows]


def simulate_random_walks(start_ns: int, seconds: int, rate_hz: int) -> dict[str, Log]:
    """Return four logs sampled at unrelated times. The temperature falls as the monitor rises."""
    rng = np.random.default_rng(1)
    steps = dict(zip(["monitor", "field", "motor"], rng.normal(size=(3, seconds * 1000)), strict=True))
    steps["temperature"] = -steps["monitor"] + 0.2 * rng.normal(size=seconds * 1000)
    logs = {}
    for name, step in steps.items():
        ms = np.sort(rng.choice(len(step), seconds * rate_hz, replace=False))
        logs[name] = list(zip((start_ns + ms * MS).tolist(), (300 + step.cumsum()[ms]).tolist(), strict=True))
    return logs


def run_nxcorrelate(*args: object, check: bool = True) -> subprocess.CompletedProcess[str]:
    command = [BINARY, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S, check=check)


class Service:
    """A running `nxcorrelate live` or `nxcorrelate worker`."""

    def __init__(self, log_path: Path, *args: object) -> None:
        self.log_path, self.stdout_path = log_path, log_path.with_suffix(".out")
        with log_path.open("w") as stderr, self.stdout_path.open("w") as stdout:
            self.process = subprocess.Popen([BINARY, *map(str, args)], stdout=stdout, stderr=stderr)

    def wait_for_log_entry(self, message: str) -> dict[str, Any]:
        def find_entry() -> dict[str, Any] | None:
            assert self.process.poll() is None, self.log_path.read_text()
            lines = self.log_path.read_text().split("\n")[:-1]
            return next((entry for entry in map(json.loads, lines) if message in entry["message"]), None)

        return wait_until(find_entry, message)

    def wait_for_address(self) -> tuple[str, int]:
        host, port = self.wait_for_log_entry("listening")["address"].split(":")
        return host, int(port)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Services:
    """Starts services, and kills them and prints their logs at the end of a `with` block."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._started: list[Service] = []

    def start_service(self, *args: object) -> Service:
        self._started.append(Service(self._directory / f"nxcorrelate{len(self._started)}.log", *args))
        return self._started[-1]

    def __enter__(self) -> Services:
        return self

    def __exit__(self, *_: object) -> None:
        for service in self._started:
            service.kill()
            print(service.log_path.read_text())
