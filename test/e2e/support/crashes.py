"""Crashes a writer at a random moment of a phase, and restarts it."""

import os
import random
import time
from collections import Counter
from collections.abc import Callable

from support.clock import TIMEOUT_S
from support.jobs import find_job_file, get_birth_time_ns, get_checkpoint_time_ns
from support.writer import Writer

SEED = int(os.environ.get("CHAOS_SEED", 1))
"""Selects the moments."""


class CrashInjector:
    """end_writer is what ends the process, such as a kill or a power cut."""

    def __init__(self, writer: Writer, end_writer: Callable[[Writer], None]) -> None:
        self.writer, self.random = writer, random.Random(SEED)
        self.counts: Counter[str] = Counter()
        self.restart_time_ns = 0
        self._end_writer = end_writer

    def crash(self, phase: str, has_begun: Callable[[], object], max_delay_s: float) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        while not has_begun():  # polls more often than wait_until, to hit short phases
            self.writer.check_alive()
            assert time.monotonic() < deadline, f"the phase {phase!r} did not begin"
            time.sleep(0.0005)
        time.sleep(self.random.uniform(0, max_delay_s))
        self._end_writer(self.writer)
        self.counts[phase] += 1
        self.restart_time_ns = time.time_ns()
        self.writer.start(wait=False)

    def has_record(self, job_id: str) -> bool:
        return find_job_file(self.writer.output, job_id, "record.json") is not None

    def has_begun_recovery(self, job_id: str) -> bool:
        fence = find_job_file(self.writer.output, job_id, "journal.fence")
        return fence is not None and get_birth_time_ns(fence) > self.restart_time_ns

    def has_checkpoint(self, job_id: str) -> bool:
        """Whether the job has had a checkpoint since the last restart."""
        return get_checkpoint_time_ns(self.writer.output, job_id) > self.restart_time_ns
