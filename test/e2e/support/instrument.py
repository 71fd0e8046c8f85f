"""A seeded instrument with a stream of each layout, and the check that a file holds what it sent."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
from numpy.testing import assert_array_equal

from support.broker import Broker
from support.clock import MS, now_ms, wait_until
from support.control import Report
from support.messages import Message, Pulse, ad00, al00, ev44, f144, se00
from support.nexus import read_values
from support.structure import entry, link, mdat, stream

LOGS = ("motor", "untyped", "guessed", "dormant")
# By default it waits a minute for a hung broker, which far exceeds --time-after-stop.
SHORT_SOCKET_TIMEOUT = {"socket.timeout.ms": 2000}


class Instrument:
    """Each tick sends a sample of most streams. One log has only an old value, to be searched for."""

    def __init__(self, broker: Broker, seed: int = 1, events: int = 2000) -> None:
        self.logs, self.events, self.frames = (
            broker.create_topic("logs", 2),
            broker.create_topic("events", 2),
            broker.create_topic(),
        )
        self.structure = entry(
            stream("motor", "f144", self.logs, dtype="double"),
            stream("untyped", "f144", self.logs),
            stream("guessed", "auto", self.logs),
            stream("dormant", "f144", self.logs, dtype="double"),
            stream("wave", "se00", self.logs),
            stream("bank", "ev44", self.events),
            stream("packed", "ev44", self.events, compression="deflate"),
            stream("camera", "ad00", self.frames),
            link("position", "/entry/untyped/value"),
            mdat(),
        )
        self.sent_until = 0
        """The time of the latest tick, in ms."""
        self._producer, self._rng, self._pulse_events = (
            broker.create_producer(SHORT_SOCKET_TIMEOUT),
            np.random.default_rng(seed),
            events,
        )
        self._ticks = 0
        self._times: dict[str, list[int]] = defaultdict(list)
        initial_time_ns = (now_ms() - 3_600_000) * MS
        for name in LOGS:
            self._send(self.logs, name, f144(name, initial_time_ns, -1.0))
        self._producer.flush()

    def tick(self, count: int = 1, flush: bool = True) -> int:
        """Sends samples dated now, and returns sent_until."""
        for _ in range(count):
            ms = max(now_ms(), self.sent_until + 1)
            self._send_samples(ms * MS)
            self.sent_until = ms
        if flush:
            self._producer.flush()
        return self.sent_until

    @contextmanager
    def run_in_background(self, per_second: float = 20) -> Iterator[None]:
        """Ticks in the background, in which case only wait_for_tick() gives the acknowledged time."""
        stop_event = threading.Event()

        def run() -> None:
            while not stop_event.is_set():
                self._acknowledged_until_ms = self.tick()
                time.sleep(1 / per_second)

        self._acknowledged_until_ms = self.tick()
        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()

    def wait_for_tick(self, after: int = 0) -> int:
        """A time, later than after, up to which Kafka has every sample of the running instrument."""
        return wait_until(
            lambda: self._acknowledged_until_ms > after and self._acknowledged_until_ms,
            "the instrument's next tick",
        )

    def assert_complete(self, finished: Report, switched: bool = False) -> None:
        """The job succeeded, and its file has each sample time of the window once."""
        assert finished["ok"], finished["message"]
        start, stop = finished["start_time"] * MS, finished["stop_time"] * MS - switched
        with h5py.File(finished["path"]) as file:
            for name, times in list(self._times.items()):
                expected = [t for t in times if start <= t <= stop]
                if name in LOGS:
                    expected = [t for t in times if t < start][-1:] + expected
                group = file["entry"][name]
                actual = group.get("event_time_zero", group.get("time"))
                assert ([] if actual is None else read_values(actual)) == expected, (
                    f"{finished['path']}: {name}"
                )

    def _send_samples(self, t: int) -> None:
        rng = self._rng
        self._ticks += 1
        for name in LOGS[:-1]:
            self._send(self.logs, name, f144(name, t, float(rng.normal())))
        self._send(self.logs, "wave", se00("wave", [t], rng.integers(0, 999, 1, np.int32)))
        if self._ticks % 7 == 0:
            self._producer.send(self.logs, al00("motor", t, "MINOR", f"tick {self._ticks}"), flush=False)
        for name in ("bank", "packed"):
            pulse = Pulse.random(rng, t, rng.integers(0, 2 * self._pulse_events))
            self._send(self.events, name, ev44(name, pulse))
        self._send(self.frames, "camera", ad00("camera", t, rng.integers(0, 99, (32, 48), np.uint16)))

    def _send(self, topic: str, name: str, message: Message) -> None:
        self._times[name].append(message.time_ns)
        partition = 0 if topic == self.frames else self._ticks % 2
        self._producer.send(topic, message, partition=partition, flush=False)


def assert_same_file(path: Path | str, reference: Path | str) -> None:
    """Both have the same groups, datasets and attributes, apart from the report and the root's attributes."""

    def compare(actual: h5py.HLObject, expected: h5py.HLObject) -> None:
        location = f"{path}: {actual.name}"
        if actual.name != "/":
            assert set(actual.attrs) == set(expected.attrs), location
            for name in expected.attrs:
                assert_array_equal(actual.attrs[name], expected.attrs[name], f"{location}@{name}")
        if isinstance(expected, h5py.Dataset):
            assert_array_equal(actual[()], expected[()], location, strict=True)
        elif expected.attrs.get("NX_class") != "NXnote":
            assert set(actual) == set(expected), location
            for name in expected:
                compare(actual[name], expected[name])

    with h5py.File(path) as actual, h5py.File(reference) as expected:
        compare(actual, expected)
