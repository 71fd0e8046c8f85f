"""nxingest keeps every value that an irregular device prints, from the socket to the NeXus file."""

import itertools
import math
import signal
import socket
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import h5py
import pytest
from numpy.testing import assert_equal

from support.clock import MS, now_ms, wait_until
from support.ingest import to_json_lines
from support.nexus import read_values
from support.structure import entry, stream

NAN = math.nan


class Recording:
    """Several devices on one topic, written by one job."""

    def __init__(self, start_ingest, broker, topic, control):
        self.start_ingest, self.broker, self.topic, self.control = start_ingest, broker, topic, control
        self.start_ms, self.streams = now_ms() - 1000, {}

    def add_device(self, name, data, time_column=None, **flags):
        """Ingests data as the source `name`. Returns the finished nxingest run."""
        run = self.start_ingest(brokers=self.broker.address, topic=self.topic, source=name, **flags)
        run.send(data)
        run.totals = run.finish()
        assert run.totals["refused"] == 0, run.log_path.read_text()
        config = {"time_column": time_column} if time_column else {}
        self.streams[name] = stream(name, "arrow", self.topic, name, **config)
        return run

    def write_file(self):
        """Returns {"device/log": {dataset: values}}, and sets `path` and `warnings`."""
        self.stop_ms = now_ms() + 1
        report = self.control.run_job(entry(*self.streams.values()), self.start_ms, self.stop_ms)
        self.path, self.warnings = report["path"], report["warnings"]
        with h5py.File(report["path"]) as file:
            return {
                f"{device}/{name}": {key: read_values(dataset) for key, dataset in log.items()}
                for device in self.streams
                for name, log in file["entry"][device].items()
                if isinstance(log, h5py.Group)
            }


@pytest.fixture
def recording(start_ingest, broker, topic, control, writer):
    return Recording(start_ingest, broker, topic, control)


def test_rows_with_an_unusable_time_are_timed_by_arrival(recording):
    uptimes, values = [123_456 + 100 * i for i in range(50)], list(range(50))
    unusable_times = {
        "uptime": uptimes,
        "uptime_seconds": [uptime / 1000 for uptime in uptimes],
        "declared_uptime": uptimes,
        "unset_clock": [f"2000-01-01T00:00:{i:02}Z" for i in values],
        "no_zone": [f"2031-05-17 08:30:{i:02}" for i in values],
        "placeholder": ["no fix"] * 50,
    }
    for name, times in unusable_times.items():
        flags = {"schema": {"t": "uint32 ms"}} if name == "declared_uptime" else {}
        rows = ({"t": time, "x": x} for time, x in zip(times, values, strict=True))
        recording.add_device(name, to_json_lines(rows), "t", **flags)
    recording.add_device("no_column", to_json_lines({"x": x} for x in values), "t")
    logs = recording.write_file()

    unusable_times["unset_clock"] = [(946_684_800 + i) * 10**9 for i in values]
    for name in recording.streams:
        assert logs[f"{name}/x"]["value"] == values, name
        assert all(
            recording.start_ms <= time // MS <= recording.stop_ms for time in logs[f"{name}/x"]["time"]
        )
        assert logs.get(f"{name}/t", {}).get("value") == unusable_times.get(name)
        assert (
            sum(f"/entry/{name}:" in text and "timed by arrival" in text for text in recording.warnings) == 1
        )


def test_common_time_formats_are_timestamps(recording):
    seconds = now_ms() // 1000
    utc, local = (datetime.fromtimestamp(seconds, zone) for zone in (UTC, ZoneInfo("Europe/Stockholm")))
    texts = [
        f"{utc:%F %T} +0000",
        f"{utc:%F %T} UTC",
        f"{local:%Y/%m/%d %T}",
        f"{local:%F %T %Z}",
        local.ctime(),
    ]
    rows = to_json_lines({"t": text, "x": i} for i, text in enumerate(texts))
    recording.add_device("probe", rows, "t", time_zone="Europe/Stockholm")
    logs = recording.write_file()

    assert list(logs) == ["probe/x"]
    assert logs["probe/x"]["value"] == list(range(len(texts)))
    assert logs["probe/x"]["time"] == [seconds * 10**9] * len(texts)


def test_numbers_after_a_placeholder_are_numbers(recording):
    floats = [4 + i / 8 for i in range(200)]
    placeholder, readings = b'{"T":"---"}\n', to_json_lines({"T": value} for value in floats)
    recording.add_device("one_message", placeholder + readings)
    recording.add_device("two_messages", placeholder)
    recording.add_device("two_messages", readings)
    recording.add_device("declared", placeholder + readings, schema={"T": "float64 K"})
    logs = recording.write_file()

    for name in recording.streams:
        assert_equal(logs[f"{name}/T"]["value"], [NAN, *floats])
        assert logs[f"{name}/T"]["value_text"] == ["---"] + [""] * 200
    with h5py.File(recording.path) as file:
        assert file["entry/declared/T/value"].attrs["units"] in ("K", b"K")


def test_bad_value_does_not_affect_the_rest_of_its_line(recording):
    declared = recording.add_device(
        "declared", b'{"T":1.5,"P":1}\n{"T":"ERR","P":2}\n{"T":"4.25","P":3}\n', schema={"T": "float64 K"}
    )
    lines = b'{"v":[1,"NaN"],"P":1}\n{"T":+4.200E+00,"P":2}\n{"unit":"\xb0C","P":3}\n{"T":OVER,"P":4}\n'
    undeclared = recording.add_device("undeclared", lines)
    recording.add_device("latin1", lines, encoding="latin1")
    recording.add_device("cr", b'{"P":1}\r{"P":2}\r')
    recording.add_device("nan", to_json_lines({"T": NAN, "P": i} for i in range(3)))
    logs = recording.write_file()

    expected_values = {
        "declared/P": [1, 2, 3],
        "declared/T": [1.5, NAN, 4.25],
        "undeclared/P": [1, 2, 3, 4],
        "undeclared/v": [[1, NAN]],
        "undeclared/T": [4.2, NAN],
        "undeclared/unit": ["\ufffdC"],
        "latin1/unit": ["°C"],
        "cr/P": [1, 2],
        "nan/T": [NAN] * 3,
        "nan/P": [0, 1, 2],
    }
    assert_equal({name: logs[name]["value"] for name in expected_values}, expected_values)
    assert logs["declared/T"]["value_text"] == ["", "ERR", ""]
    assert logs["undeclared/T"]["value_text"] == ["", "OVER"]
    assert len(declared.find_log_entries("does not fit its declared type float64")) == 1
    assert len(undeclared.find_log_entries("set --encoding")) == 1


def test_key_that_cycles_through_types_takes_few_messages(recording):
    values = itertools.islice(itertools.cycle([2.5, "ERR", True]), 6000)
    data = to_json_lines({"x": value, "n": n} for n, value in enumerate(values))
    run = recording.add_device("probe", data, linger="1h")
    logs = recording.write_file()

    assert run.totals["messages"] == 1
    assert logs["probe/n"]["value"] == list(range(6000))
    assert_equal(logs["probe/x"]["value"], [2.5, NAN, 1] * 2000)
    assert logs["probe/x"]["value_text"] == ["", "ERR", ""] * 2000


def test_once_fails_if_every_line_is_refused(start_ingest, broker, topic):
    run = start_ingest(brokers=broker.address, topic=topic)
    run.send(b"4.2,1\n4.3,2\n")
    run.device.close()
    assert "all 2 lines" in run.wait_for_failure()


@pytest.mark.parametrize("flag", ["brokers", "pulsar"])
def test_sigterm_while_the_broker_is_down_exits_with_the_cause(start_ingest, flag):
    with socket.socket() as unreachable:  # bound, but not listening
        unreachable.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unreachable.getsockname()[1]}"
        run = start_ingest(topic="data", **{flag: address if flag == "brokers" else f"pulsar://{address}"})
        run.send(b'{"a":1}\nlast\n')
        wait_until(lambda: run.find_log_entries("line refused"), "the last line")
        run.process.send_signal(signal.SIGTERM)
        error = run.wait_for_failure()
    assert "--drain-timeout=20s" in error
    assert address in error
    assert "1 rows that were read are not acknowledged" in error
