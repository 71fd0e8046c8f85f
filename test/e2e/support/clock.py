"""Times and waiting. Commands and Kafka count in ms since 1970, data in ns."""

import time
from collections.abc import Callable

MS = 1_000_000
"""Nanoseconds in a millisecond."""

TIMEOUT_S = 60.0
"""Seconds after which a wait fails; it bounds a hang and is no speed assertion."""


def now_ms() -> int:
    return time.time_ns() // MS


def past_window(length_ms: int = 10_000) -> tuple[int, int]:
    """A start and stop so long ago that a job on them ends without waiting."""
    stop = now_ms() - 60_000
    return stop - length_ms, stop


def sleep_until(ms: int) -> None:
    time.sleep(max(0, ms + 1 - now_ms()) / 1000)


def wait_until[T](probe: Callable[[], T | None], description: str, timeout: float = TIMEOUT_S) -> T:
    """Polls probe until its result is truthy, and returns the result."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {description}")
        time.sleep(0.02)
    return result
