"""nxingest: a device's JSON lines reach Kafka and Pulsar as Arrow, and from there the NeXus file."""

import io
import json
import random
import signal
import subprocess
import threading
import urllib.request
from datetime import UTC, datetime, timedelta, timezone

import h5py
import pyarrow as pa
import pyarrow.json
import pytest

from support import ROOT
from support.broker import make_unique_name
from support.clock import MS, TIMEOUT_S, now_ms, sleep_until, wait_until
from support.ingest import to_json_lines
from support.nexus import read_samples, read_values
from support.structure import entry, stream


def read_stream(source):
    table = pa.ipc.open_stream(source).read_all()
    table.validate(full=True)
    return table


def consume_messages(broker, topic, count, decode=read_stream):
    listener = broker.listen(topic, decode)
    wait_until(lambda: len(listener.read()) >= count, f"{count} messages")
    return listener.read()


def to_rows(tables):
    return [row for table in tables for row in table.to_pylist()]


def wait_for_rows(broker, topic, count):
    listener = broker.listen(topic, read_stream)
    wait_until(lambda: len(to_rows(listener.read())) >= count, f"{count} rows")
    return to_rows(listener.read())


def generate_line(rng, number):
    """Keys are absent, null and out of order; one turns from integers to floats, and one comes late."""
    timestamp = datetime.fromtimestamp(
        rng.randrange(2**32), timezone(timedelta(minutes=rng.randrange(-600, 600)))
    )
    generators = {
        "count": lambda: rng.randint(-(2**63), 2**63 - 1) >> rng.randrange(64),
        "level": lambda: rng.choice(
            [rng.random() * 10 ** rng.randint(-300, 300), round(rng.uniform(-1e13, 1e13), 6)]
        ),
        "drift": lambda: rng.randrange(100) + (0.5 if number > 1500 else 0),
        "on": lambda: rng.random() < 0.5,
        "note": lambda: "".join(rng.choices('ab "\\\n\t/é試😀{}[],', k=rng.randrange(20))),
        "time": timestamp.isoformat,
        "trace": lambda: [make_or_null(lambda: rng.randrange(2048)) for _ in range(rng.randrange(17))],
        "field": lambda: [rng.gauss(0, 1) for _ in range(3)],
        "grid": lambda: [[rng.randrange(9) for _ in range(rng.randrange(3))] for _ in range(2)],
        "pid": lambda: {
            "p": make_or_null(rng.random),
            "loop": {"closed": make_or_null(lambda: rng.random() < 0.5)},
        },
        "peaks": lambda: [
            {"at": rng.random(), "name": make_or_null(lambda: "Si")} for _ in range(rng.randrange(3))
        ],
        "never": lambda: None,
    } | ({"late": lambda: "here"} if number > 2000 else {})

    def make_or_null(make):
        return None if rng.random() < 0.05 else make()

    keys = [key for key in generators if rng.random() < 0.9]
    if rng.random() < 0.2:
        rng.shuffle(keys)
    separators = rng.choice([(",", ":"), (", ", ": "), (" ,\t", " : ")])
    text = json.dumps(
        {key: make_or_null(generators[key]) for key in keys},
        separators=separators,
        ensure_ascii=rng.random() < 0.5,
    )
    return text + rng.choice(["\n", "\n", "\r\n", "\n\n", " \r\n\r\n"])


DECLARED = {
    "count": "int64",
    "drift": "float64",
    "time": "timestamp",
    "field": "float64[3]",
    "peaks": [{"at": "float64"}],
}


@pytest.mark.parametrize(
    ("seed", "flags"),
    [
        (1, {}),
        (2, {"buffer_size": 2048, "buffers": 3, "workers": 4}),
        (3, {"buffer_size": 8192, "linger": "20ms", "max_rows": 13}),
        (4, {"schema": DECLARED, "max_bytes": 20_000}),
    ],
)
def test_agrees_with_pyarrow_json(start_ingest, broker, topic, seed, flags):
    rng = random.Random(seed)
    data = "".join(generate_line(rng, number) for number in range(3000)).rstrip().encode()
    run = start_ingest(brokers=broker.address, topic=topic, **flags)
    run.send(data, rng)
    totals = run.finish()

    expected = pyarrow.json.read_json(io.BytesIO(data), pyarrow.json.ReadOptions(block_size=len(data) + 1))
    payloads = consume_messages(broker, topic, totals["messages"], bytes)
    assert max(map(len, payloads)) <= flags.get("max_bytes", 1_000_000)
    tables = [read_stream(payload) for payload in payloads]
    assert max(map(len, tables)) <= flags.get("max_rows", 3000)
    assert {table.schema.metadata[b"source"] for table in tables} == {b"probe"}
    # Through Python values, since early messages lack the late column and may have narrower types.
    assert pa.Table.from_pylist(to_rows(tables), expected.schema).to_pylist() == expected.to_pylist()
    types = {field.name: str(field.type) for field in tables[-1].schema}
    assert types.pop("time") == "timestamp[ns, tz=UTC]"
    assert types.pop("field") == "fixed_size_list<item: double>[3]"
    assert types.pop("grid") == "fixed_size_list<item: list<item: int64>>[2]"
    assert types == {
        name: str(expected.schema.field(name).type)
        for name in set(expected.column_names) - {"time", "field", "grid"}
    }


def test_bad_lines_reconnecting_and_sigterm(start_ingest, broker, topic):
    dead_letter_topic = broker.create_topic("dead")
    run = start_ingest(
        brokers=broker.address,
        topic=topic,
        dead_letter_topic=dead_letter_topic,
        once=False,
        sequence_column="n",
    )
    run.send(b'{"a":1}\nREADY\x1b[2J\n{"a":"' + b"x" * 2_000_000 + b'"}\n{"a":2}\n{"a":')
    run.device.close()
    run.accept_connection()
    run.send(b'{"a":3}\n')
    rows = wait_for_rows(broker, topic, 3)
    run.process.send_signal(signal.SIGTERM)
    run.process.wait(TIMEOUT_S)

    assert run.finish()["refused"] == 3
    assert rows == [{"n": 0, "a": 1}, {"n": 1, "a": 2}, {"n": 2, "a": 3}]
    assert [dead_letter[:9] for dead_letter in consume_messages(broker, dead_letter_topic, 3, bytes)] == [
        b"READY\x1b[2J",
        b'{"a":"xxx',
        b'{"a":',
    ]
    assert sorted((e["line"], e["offset"]) for e in run.find_log_entries("refused")) == [
        (2, 8),
        (3, 18),
        (5, 2_000_035),
    ]


def test_second_signal_reports_the_dropped_row_count(start_ingest, broker):
    run = start_ingest(
        brokers=broker.address, topic=make_unique_name("absent"), dead_letter_topic=make_unique_name("absent")
    )
    run.send(b'{"a":1}\n{"a":2}\nlast\n')
    wait_until(lambda: run.find_log_entries("line refused"), "the last line")
    run.process.send_signal(signal.SIGTERM)
    wait_until(lambda: run.find_log_entries("signal again"), "the stop")
    run.process.send_signal(signal.SIGTERM)

    assert run.process.wait(TIMEOUT_S) == 1
    assert "2 rows that were read are not acknowledged" in run.log_path.read_text()


def send_through_outage(run, stop_broker, start_broker):
    """Sends more than nxingest can hold, mostly while the broker is down. Returns the number of rows."""
    rows, line = 80_000, to_json_lines([{"padding": "x" * 1000}])
    run.send(line * 100)
    stop_broker()
    sender = threading.Thread(target=run.send, args=[line * (rows - 100)])
    sender.start()
    wait_until(
        lambda: run.find_log_entries("holding the messages") or run.find_log_entries("cannot publish yet"),
        "a warning",
    )
    assert sender.is_alive(), "nxingest must stop reading"
    start_broker()
    sender.join()
    return rows


@pytest.mark.chaos
def test_nothing_is_dropped_while_kafka_is_down(start_ingest, clusters):
    cluster = clusters(settings={"message.max.bytes": "1048588"})  # Kafka's default
    topic = cluster.broker.create_topic()
    run = start_ingest(brokers=cluster.broker.address, topic=topic, sequence_column="n", buffers=4)
    rows = send_through_outage(run, cluster.kill, cluster.start)
    tables = consume_messages(cluster.broker, topic, run.finish()["messages"])
    assert pa.concat_tables(tables)["n"].to_pylist() == list(range(rows))


def format_iso_time(ms):
    return (datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=ms)).isoformat()


def test_device_to_nexus_file(start_ingest, broker, topic, control, writer):
    start = now_ms()
    run = start_ingest(brokers=broker.address, topic=topic, schema={"T": "float64 K"}, max_rows=2)
    readings = {
        -30: {"mode": "older"},
        -20: {"T": 1, "mode": "old"},
        -15: {"T": 1.5},
        -10: {"T": 2},
        0: {"T": 3, "pid": {"on": True}, "field": [1, 2, 3], "count": 7},
        10: {"T": 4.5, "pid": {"on": False}, "mode": "ramping", "count": 7.5},
        20: {"T": None, "field": [4, 5, 6]},
        21: {"T": 6},
    }
    run.send(
        to_json_lines({"time": format_iso_time(start + offset)} | row for offset, row in readings.items())
    )
    run.finish()
    structure = entry(stream("cryostat", "arrow", topic, "probe", time_column="time"))

    with h5py.File(control.run_job(structure, start, start + 20)["path"]) as file:
        logs = {name: node for name, node in file["entry/cryostat"].items() if isinstance(node, h5py.Group)}
        actual = {
            name: [(time // MS - start, value) for time, value in read_samples(log)]
            for name, log in logs.items()
        }
        assert actual == {
            "T": [(-10, 2), (0, 3), (10, 4.5)],
            "mode": [(-20, "old"), (10, "ramping")],
            "pid.on": [(0, 1), (10, 0)],
            "field": [(0, [1, 2, 3]), (20, [4, 5, 6])],
            "count": [(0, 7), (10, 7.5)],
        }
        assert {log.attrs["NX_class"] for log in logs.values()} == {"NXlog"}
        assert logs["T"]["value"].attrs["units"] in ("K", b"K")


def test_placeholders_among_numbers_are_kept_as_text(start_ingest, broker, topic, control, writer):
    start = now_ms()
    run = start_ingest(brokers=broker.address, topic=topic)
    readings = [("warming up", 1.5), (4.2, "ERR"), (4.25, 2.5)]
    run.send(to_json_lines({"ms": start + i, "T": t, "p": p} for i, (t, p) in enumerate(readings)))
    assert run.finish()["refused"] == 0

    structure = entry(stream("probe", "arrow", topic, time_column="ms"))
    with h5py.File(control.run_job(structure, start, start + 2)["path"]) as file:
        assert read_values(file["entry/probe/T/value"])[1:] == [4.2, 4.25]
        assert read_values(file["entry/probe/T/value_text"]) == ["warming up", "", ""]
        assert read_values(file["entry/probe/p/value"])[::2] == [1.5, 2.5]
        assert read_values(file["entry/probe/p/value_text"]) == ["", "ERR", ""]


def test_rows_timed_by_arrival_across_a_switch(start_ingest, broker, topic, control, writer):
    first = control.start(entry(stream("probe", "arrow", topic)))
    run = start_ingest(brokers=broker.address, topic=topic)
    run.send(to_json_lines([{"x": 1}, {"x": 1}, {"x": 2}]))
    wait_for_rows(broker, topic, 3)
    switch = now_ms() + 1
    second = control.switch(first, switch_time=switch)
    sleep_until(switch)
    run.send(to_json_lines([{"x": 3}]))
    run.finish()
    control.stop(second, stop_time=now_ms() + 1)

    for job, expected in {first: [1, 1, 2], second: [2, 3]}.items():
        with h5py.File(control.wait_for_success(job)["path"]) as file:
            assert [value for _, value in read_samples(file["entry/probe/x"])] == expected


def test_lists_of_any_length_across_a_kill_of_the_writer(start_ingest, broker, topic, control, writer):
    job = control.start(entry(stream("probe", "arrow", topic)))
    run = start_ingest(brokers=broker.address, topic=topic)
    run.send(to_json_lines([{"v": [1, 2]}, {"v": [3]}]))
    control.wait_for_job(job, lambda status: any(counts["written"] for counts in status["streams"]))
    writer.kill()
    run.send(to_json_lines([{"v": []}, {"v": [4, 5, 6], "late": "yes"}]))
    run.finish()
    writer.start()
    control.wait_for_job(job)
    control.stop(job, stop_time=now_ms() + 1)

    with h5py.File(control.wait_for_success(job)["path"]) as file:
        log = file["entry/probe/v"]
        rows = [
            row[:n]
            for row, n in zip(read_values(log["value"]), read_values(log["value_length"]), strict=True)
        ]
        assert rows == [[1, 2], [3], [], [4, 5, 6]]
        assert [value for _, value in read_samples(file["entry/probe/late"])] == ["yes"]


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_writer_reads_what_pyarrow_writes(broker, topic, control, writer, compression):
    start = now_ms()
    columns = {
        "t": pa.array([start - 1, start, start + 1, start + 2], pa.timestamp("ms")),
        "state": pa.array(["cut", "on", None, "off"]).dictionary_encode(),
        "name": pa.array(["cut", "a", "試料", ""], pa.large_string()),
        "pair": pa.array([[0, 0], [1, 2], None, [3, 4]], pa.list_(pa.uint16(), 2)),
    }
    table = pa.table(columns, metadata={"source": "probe"}).slice(1)
    sink = io.BytesIO()
    with pa.ipc.new_stream(
        sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
    ) as out:
        out.write_table(table, max_chunksize=2)
    broker.send(topic, sink.getvalue())

    structure = entry(stream("probe", "arrow", topic, time_column="t"))
    with h5py.File(control.run_job(structure, start, start + 2)["path"]) as file:
        for name in ["state", "name", "pair"]:
            expected = [
                ((start + i) * MS, value)
                for i, value in enumerate(table[name].to_pylist())
                if value is not None
            ]
            assert read_samples(file["entry/probe"][name]) == expected


class Pulsar:
    """A broker run by scripts/pulsar.sh, read through its REST interface."""

    def __init__(self, directory):
        self.directory = directory

    def start(self):
        subprocess.run([ROOT / "scripts/pulsar.sh", "start", self.directory], check=True)
        env = dict(line.split("=", 1) for line in (self.directory / "env").read_text().splitlines())
        self.url, self.admin = env["PULSAR_URL"], env["PULSAR_ADMIN_URL"]

    def kill(self):
        subprocess.run([ROOT / "scripts/pulsar.sh", "kill", self.directory], check=True)

    def call_admin_api(self, path, method="GET", body=None):
        url = f"{self.admin}/admin/v2/persistent/public/default/{path}"
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"}, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=TIMEOUT_S
        ) as response:
            return response.headers, response.read()

    def read_entries(self, topic):
        count = json.loads(self.call_admin_api(f"{topic}/internalStats")[1])["numberOfEntries"]
        return [
            self.call_admin_api(f"{topic}/examinemessage?initialPosition=earliest&messagePosition={i + 1}")
            for i in range(count)
        ]

    def wait_for_message(self, topic):
        wait_until(
            lambda: topic.encode() in self.call_admin_api("")[1] and self.read_entries(topic),
            "a first message",
        )

    def read_tables(self, topic):
        tables = []
        for headers, body in self.read_entries(topic):
            source, batched = pa.BufferReader(body), "X-Pulsar-num-batch-message" in headers
            while source.tell() < len(body):
                if batched:  # each message follows its own metadata
                    source.read(int.from_bytes(source.read(4)))
                tables.append(read_stream(source))
        return tables


@pytest.fixture
def pulsar(tmp_path):
    broker = Pulsar(tmp_path / "pulsar")
    broker.start()
    yield broker
    broker.kill()


def test_pulsar(start_ingest, pulsar):
    """One test, because a broker is slow to start."""
    rows = [{"n": n, "v": [n % 7] * (n % 5)} for n in range(600)]
    run = start_ingest(pulsar=pulsar.url, topic="plain", dead_letter_topic="dead", max_rows=50)
    run.send(b"oops\n" + to_json_lines(rows), random.Random(1))
    run.finish()
    assert to_rows(pulsar.read_tables("plain")) == rows
    ((headers, dead_letter),) = pulsar.read_entries("dead")
    assert (dead_letter, json.loads(headers["X-Pulsar-PROPERTY"])["line"]) == (b"oops", "1")

    pulsar.call_admin_api("partitioned/partitions", "PUT", b"2")
    run = start_ingest(pulsar=pulsar.url, topic="partitioned", producers=2, batch_delay="50ms", max_rows=1)
    run.send(to_json_lines(rows))
    run.finish()
    for i in range(2):
        assert to_rows(pulsar.read_tables(f"partitioned-partition-{i}")) == rows[i::2]
        assert len(pulsar.read_entries(f"partitioned-partition-{i}")) < 300

    run = start_ingest(pulsar=pulsar.url, topic="moved", max_rows=50)
    run.send(to_json_lines(rows[:300]))
    pulsar.wait_for_message("moved")
    pulsar.call_admin_api(
        "moved/unload", "PUT"
    )  # closes the producer, as when a topic moves to another broker
    run.send(to_json_lines(rows[300:]))
    run.finish()
    assert to_rows(pulsar.read_tables("moved")) == rows


@pytest.mark.chaos
def test_nothing_is_dropped_while_pulsar_is_down(start_ingest, pulsar):
    run = start_ingest(pulsar=pulsar.url, topic="outage", sequence_column="n", buffers=4)
    run.send(to_json_lines([{"padding": "first"}]))
    pulsar.wait_for_message("outage")
    count = 1 + send_through_outage(run, pulsar.kill, pulsar.start)
    run.finish()
    assert pa.concat_tables(pulsar.read_tables("outage"))["n"].to_pylist() == list(range(count))
