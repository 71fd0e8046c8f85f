"""No sample is lost to a wrong clock, a duplicate check, the search or the structure."""

from pathlib import Path

import confluent_kafka as kafka
import h5py
import numpy as np
import pytest
import streaming_data_types as ess
from streaming_data_types.alarm_al00 import Severity
from streaming_data_types.dataarray_da00 import Variable
from streaming_data_types.epics_connection_ep01 import ConnectionInfo

from support import messages
from support.broker import make_unique_name
from support.clock import MS, TIMEOUT_S, now_ms, past_window, sleep_until
from support.control import get_stream_counts
from support.messages import Pulse, ad00, al00, da00, ep01, ev44, f144
from support.structure import entry, group, module, stream
from support.written import assert_pulses, has_warning, read_dataset, read_log_samples

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
YEAR_1990_NS = 631_152_000 * 10**9


@pytest.fixture
def produce(broker, topic):
    """Sends to the topic with librdkafka's defaults. Without kafka_ms, a record gets the current time."""
    producer = kafka.Producer({"bootstrap.servers": broker.address})

    def send(*records, kafka_ms=0):
        for record in records:
            producer.produce(topic, bytes(record), timestamp=kafka_ms)
        assert producer.flush(TIMEOUT_S) == 0

    return send


def make_pulse(time_ns, number=0):
    return Pulse(time_ns, [number, number + 1], [number + 2, number + 3])


def make_filler(time_ms, megabytes):
    return [f144("filler", time_ms * MS, np.zeros(12_500))] * (10 * megabytes)


def start_live_job(control, structure, **keys):
    """Returns the job's id and start, once the job reads its topics."""
    start = now_ms()
    job = control.start(structure, start_time=start, **keys)
    control.wait_for_job(job, lambda status: status["state"] == "writing")
    return job, start


def stop_job(control, job):
    control.stop(job, stop_time=now_ms() + 1)
    return control.wait_for_success(job)


def test_value_that_returns_within_one_timestamp_is_kept(control, writer, topic, produce):
    start, stop = past_window()
    produce(*[f144("valve", start * MS, value) for value in (0, 1, 1, 0)], kafka_ms=start)

    finished = control.run_job(entry(stream("valve", "f144", topic)), start, stop)

    assert read_dataset(finished, "valve") == [0, 1, 0]
    assert get_stream_counts(finished, "/entry/valve")["repeats"] == 1


def test_retried_event_message_is_written_once(control, writer, topic, produce):
    start, stop = past_window()
    first, second = make_pulse(start * MS), make_pulse(start * MS + 1)

    def encode(message_id, pulse):
        return ess.serialise_ev44("bank", message_id, [pulse.time], [0], pulse.offsets, pulse.pixels)

    produce(encode(1, first), encode(2, second), encode(1, first), encode(3, second), kafka_ms=start)

    finished = control.run_job(entry(stream("bank", "ev44", topic)), start, stop)

    assert_pulses(finished, "bank", [first, second, second])
    assert get_stream_counts(finished, "/entry/bank")["repeats"] == 1


@pytest.mark.parametrize("restart_offset_ms", [-600_000, 2000], ids=["before the run", "during the run"])
def test_connection_state_that_is_dated_back_takes_its_kafka_time(
    control, writer, topic, produce, restart_offset_ms
):
    start, stop = past_window()
    restart = start + restart_offset_ms
    produce(f144("motor", (start - DAY_MS) * MS, 1), kafka_ms=start - DAY_MS)
    produce(ep01("motor", (start - HOUR_MS) * MS, "DISCONNECTED"), kafka_ms=start - HOUR_MS)
    for kafka_ms in range(restart, stop, 5000):
        produce(ep01("motor", (start - DAY_MS) * MS, "CONNECTED"), kafka_ms=kafka_ms)

    finished = control.run_job(entry(stream("motor", "f144", topic)), start, stop)

    expected = {(start - HOUR_MS) * MS: ConnectionInfo.DISCONNECTED.value} if restart > start else {}
    expected[restart * MS] = ConnectionInfo.CONNECTED.value
    assert read_dataset(finished, "motor", "connection_status_time") == list(expected)
    assert read_dataset(finished, "motor", "connection_status") == list(expected.values())
    assert finished["warnings"] == []


def test_samples_with_a_wrong_clock_are_kept_as_misdated(control, writer, topic, produce):
    frozen_ns = (now_ms() - 1000) * MS
    produce(f144("frozen", frozen_ns, 0))
    structure = entry(
        stream("frozen", "f144", topic),
        group("instrument", "NXinstrument", stream("slow", "ev44", topic)),
        stream("fast", "ev44", topic),
        stream("camera", "ad00", topic),
    )
    job, start = start_live_job(control, structure)
    slow = [make_pulse(YEAR_1990_NS + n, n) for n in range(5)]
    fast = [make_pulse((start + HOUR_MS + n) * MS, n) for n in range(5)]
    produce(*[f144("frozen", frozen_ns, value) for value in (10, 20, 30, 30)])
    produce(*[ev44("slow", pulse) for pulse in slow], *[ev44("fast", pulse) for pulse in fast])
    produce(ad00("camera", YEAR_1990_NS, np.ones((2, 2))), ad00("camera", start * MS, np.zeros((2, 2))))

    finished = stop_job(control, job)

    assert read_dataset(finished, "frozen") == [0]
    assert read_log_samples(finished, "nxwriter_misdated/frozen") == [
        (frozen_ns, value) for value in (10, 20, 30)
    ]
    assert read_dataset(finished, "camera", "time") == [start * MS]
    assert read_log_samples(finished, "nxwriter_misdated/camera") == [(YEAR_1990_NS, [[1, 1], [1, 1]])]
    for path, pulses in (("instrument/slow", slow), ("fast", fast)):
        assert_pulses(finished, path, [])
        assert_pulses(finished, f"nxwriter_misdated/{path}", pulses)
        kafka_times = read_dataset(finished, f"nxwriter_misdated/{path}", "kafka_timestamp")
        assert len(kafka_times) == 5
        assert all(start * MS <= time <= finished["stop_time"] * MS for time in kafka_times)
    for path, count in {"frozen": 3, "instrument/slow": 5, "fast": 5, "camera": 1}.items():
        assert get_stream_counts(finished, f"/entry/{path}")["misdated"] == count
        assert has_warning(finished, f"/entry/{path}:", "nxwriter_misdated")


def test_source_that_runs_ahead_is_read_from_further_back(control, writers, topic, produce):
    writers(last_value_search_bytes="10KiB")  # seeking by the lead does not count against it
    start, stop = past_window(60_000)
    pulses = [make_pulse(time * MS, n) for n, time in enumerate(range(start - 5000, stop + 5000, 200))]
    for pulse in pulses:
        produce(ev44("bank", pulse), kafka_ms=pulse.time // MS - 50_000)

    finished = control.run_job(entry(stream("bank", "ev44", topic)), start, stop)

    assert_pulses(finished, "bank", [p for p in pulses if start * MS <= p.time <= stop * MS])


def test_lead_that_cannot_be_followed_fails_the_job(control, writers, topic, produce):
    writers(last_value_search_bytes="10KiB")
    start, stop = past_window()
    produce(*[ev44("bank", make_pulse(start * MS + n)) for n in range(1000)], kafka_ms=start - HOUR_MS)

    job = control.start(entry(stream("bank", "ev44", topic)), start_time=start, stop_time=stop)

    finished = control.wait_for_finished(job)
    assert not finished["ok"]
    assert '"bank"' in finished["message"] and "--last-value-search-bytes" in finished["message"]


def count_read_bytes(writer):
    """The bytes that the process has read from files and sockets."""
    return int(Path(f"/proc/{writer.process.pid}/io").read_text().split()[1])


def test_old_alarm_is_found_and_the_next_run_reads_only_what_is_new(control, writer, topic, produce):
    start, stop = past_window()
    alarm_ms = start - HOUR_MS
    produce(al00("motor", alarm_ms * MS, "MAJOR", "too hot"), kafka_ms=alarm_ms)
    produce(*make_filler(alarm_ms, 20), kafka_ms=alarm_ms + 1)
    produce(f144("motor", (start - 60_000) * MS, 1), kafka_ms=start - 60_000)
    structure = entry(stream("motor", "f144", topic))

    first = control.run_job(structure, start, stop)
    read_by_first = count_read_bytes(writer)
    produce(f144("motor", stop * MS, 2), kafka_ms=stop)
    writer.restart()
    second = control.run_job(structure, stop + 20_000, stop + 30_000)

    for finished, value in ((first, 1), (second, 2)):
        assert read_dataset(finished, "motor") == [value]
        assert read_dataset(finished, "motor", "alarm_time") == [alarm_ms * MS]
        assert read_dataset(finished, "motor", "alarm_severity") == [Severity.MAJOR.value]
        assert finished["warnings"] == []
    assert read_by_first > 20e6 > 10 * count_read_bytes(writer)


def test_search_waits_for_an_open_transaction(broker, control, writer, topic, produce):
    start = now_ms()
    other = broker.create_producer({"transactional.id": make_unique_name("other")})
    other.client.init_transactions(TIMEOUT_S)
    produce(f144("x", (start - 14_000) * MS, 1), kafka_ms=start - 14_000)
    other.client.begin_transaction()
    other.send(topic, f144("filler", (start - 13_000) * MS, 0))
    produce(f144("x", (start - 12_000) * MS, 2), kafka_ms=start - 12_000)
    job = control.start(entry(stream("x", "f144", topic)), start_time=start, stop_time=start + 1)
    accepted_ms = now_ms()
    control.wait_for_job(job, lambda status: now_ms() > accepted_ms + 2000)
    other.client.commit_transaction(TIMEOUT_S)

    assert read_dataset(control.wait_for_success(job), "x") == [2]


def make_spectrum(time_ms, edges=None):
    variables = [Variable("signal", np.array([1, 2]), ["x"])]
    if edges is not None:
        variables.append(Variable("x", np.array(edges, float), ["x"]))
    return da00("monitor", time_ms * MS, *variables)


def make_spectrum_structure(topic):
    return entry(
        stream(
            "monitor",
            "da00",
            topic,
            variables=[{"name": "signal", "axes": ["x"], "shape": [2], "data_type": "int64"}],
            constants=[{"name": "x", "axes": ["x"], "data": [0.0, 1.0, 2.0]}],
        )
    )


def read_edges_by_row(finished):
    with h5py.File(finished["path"]) as file:
        monitor = file["entry/monitor"]
        return [monitor[f"x_versions/version_{version}"][()].tolist() for version in monitor["x_version"]]


def test_edges_that_changed_before_the_run_are_found(control, writer, topic, produce):
    start, stop = past_window()
    produce(make_spectrum(start - HOUR_MS, [0, 5, 10]), kafka_ms=start - HOUR_MS)
    produce(*[make_spectrum(start - 60_000 + n) for n in range(200)], kafka_ms=start - 60_000)
    produce(make_spectrum(start), make_spectrum(start + 1), kafka_ms=start)

    finished = control.run_job(make_spectrum_structure(topic), start, stop)

    assert read_edges_by_row(finished) == [[0, 5, 10]] * 2
    assert has_warning(finished, "/entry/monitor/x")


def test_every_value_of_a_constant_is_kept(control, writer, topic, produce):
    start, stop = past_window()
    edges = [[0, n + 1, 200] for n in range(120)]
    produce(*[make_spectrum(start + n, row) for n, row in enumerate(edges)], kafka_ms=start)

    assert read_edges_by_row(control.run_job(make_spectrum_structure(topic), start, stop)) == edges


def test_two_streams_in_one_group_are_both_written(control, writer, topic, produce):
    start, stop = past_window()
    pulses = [make_pulse(start * MS, 1), make_pulse(start * MS, 2)]
    produce(f144("a", start * MS, 1), f144("b", start * MS, 2), kafka_ms=start)
    produce(ev44("c", pulses[0]), ev44("d", pulses[1]), kafka_ms=start)
    structure = entry(
        group("logs", "NXlog", *[module("f144", topic=topic, source=name) for name in "ab"]),
        group("banks", "NXevent_data", *[module("ev44", topic=topic, source=name) for name in "cd"]),
    )

    finished = control.run_job(structure, start, stop)

    assert (read_dataset(finished, "logs"), read_dataset(finished, "logs/b")) == ([1], [2])
    assert_pulses(finished, "banks", pulses[:1])
    assert_pulses(finished, "banks/d", pulses[1:])


def test_another_schema_of_the_same_layout_is_written(control, writer, topic, produce):
    start, stop = past_window()
    pulse = make_pulse(start * MS)
    produce(f144("new", (start - DAY_MS) * MS, 0.5), kafka_ms=start - DAY_MS)
    produce(*[f144("new", (start + n) * MS, n + 1.0) for n in range(5)], kafka_ms=start)
    produce(messages.f142("old", start * MS, 7.0), messages.ev42("bank", pulse), kafka_ms=start)
    structure = entry(
        stream("new", "f142", topic), stream("old", "f144", topic), stream("bank", "ev44", topic)
    )

    finished = control.run_job(structure, start, stop)

    assert np.ravel(read_dataset(finished, "new")).tolist() == [0.5, 1, 2, 3, 4, 5]
    assert np.ravel(read_dataset(finished, "old")).tolist() == [7]
    assert_pulses(finished, "bank", [pulse])


def test_stream_that_cannot_be_written_fails_the_job(control, writer, topic, produce):
    start, stop = past_window()
    produce(ev44("mismatched", make_pulse(start * MS)), f144("good", start * MS, 1), kafka_ms=start)
    produce(
        *[ess.serialise_ev44("malformed", n, [start * MS], [0], [1, 2], [1]) for n in range(3)],
        kafka_ms=start,
    )
    failing = {
        "mismatched": stream("mismatched", "f144", topic),
        "malformed": stream("malformed", "ev44", topic),
        "silent": stream("silent", "f144", topic, required=True),
        "sparse": stream("sparse", "f144", topic, "good", max_silence="5s"),
    }
    good = stream("good", "f144", topic, required=True, max_silence="15s")

    assert read_dataset(control.run_job(entry(good), start, stop), "good") == [1]
    for name, node in failing.items():
        finished = control.wait_for_finished(
            control.start(entry(good, node), start_time=start, stop_time=stop)
        )
        assert not finished["ok"] and finished["message"].startswith(f"/entry/{name}:")
        assert read_dataset(finished, "good") == [1]


def test_pulse_without_events_may_have_the_index_minus_one(control, writer, topic, produce):
    start, stop = past_window()
    empty, full = Pulse(start * MS, [], []), make_pulse(start * MS + 1)
    produce(ess.serialise_ev44("bank", 0, [empty.time], [-1], [], []), ev44("bank", full), kafka_ms=start)

    assert_pulses(control.run_job(entry(stream("bank", "ev44", topic)), start, stop), "bank", [empty, full])


def test_detector_that_stops_is_stalled_and_leaves_a_gap(control, writer, topic, produce):
    def produce_pulses(first_ms, end_ms):
        for time_ms in range(first_ms, end_ms, 71):
            produce(ev44("bank", make_pulse(time_ms * MS)), kafka_ms=time_ms)
        return time_ms

    start = now_ms() - 122_000
    last_ms = produce_pulses(start, start + 2000)
    job = control.start(entry(stream("bank", "ev44", topic)), start_time=start)

    status = control.wait_for_job(job, lambda status: get_stream_counts(status, "/entry/bank").get("stalled"))
    assert [gap["start"] for gap in get_stream_counts(status, "/entry/bank")["gaps"]] == [last_ms]
    assert has_warning(status, "/entry/bank", "gaps")
    resumed_ms = now_ms()
    produce_pulses(resumed_ms, resumed_ms + 1)
    control.wait_for_job(job, lambda s: get_stream_counts(s, "/entry/bank")["latest_time"] == resumed_ms)
    control.stop(job, stop_time=resumed_ms + 100)

    finished = control.wait_for_success(job)
    assert get_stream_counts(finished, "/entry/bank")["gaps"] == [{"start": last_ms, "end": resumed_ms}]
    assert "stalled" not in get_stream_counts(finished, "/entry/bank")
    assert has_warning(finished, "/entry/bank", "gaps")


def test_healthy_run_closes_on_time_without_warnings(broker, control, writers, topic, produce):
    """A camera finishes early, a topic is quiet, and a forwarder repeats day-old values and one new one."""
    writers(late_data_window="1h")  # a needless wait would exceed the test's timeout
    old_ns, quiet_topic = (now_ms() - DAY_MS) * MS, broker.create_topic()
    repeats = [
        f144("parked", old_ns, 1),
        al00("parked", old_ns, "OK", ""),
        ep01("parked", old_ns, "CONNECTED"),
    ]
    produce(*repeats, f144("moved", old_ns, 1), kafka_ms=now_ms() - 60_000)
    broker.send(quiet_topic, f144("quiet", old_ns, 1))
    structure = entry(
        stream("parked", "f144", topic),
        stream("restarted", "f144", topic),
        stream("moved", "f144", topic),
        stream("quiet", "f144", quiet_topic),
        stream("camera", "ad00", topic),
    )
    job, start = start_live_job(control, structure)
    for n in range(10):
        sleep_until(start + 50 * n)
        produce(ad00("camera", (start + 50 * n) * MS, np.ones((2, 2))))
    repeats += [f144("restarted", old_ns, 1), f144("moved", start * MS, 2)]
    stop = now_ms() + 6000
    control.stop(job, stop_time=stop)
    while not control.list_reports("finished", job_id=job):
        assert now_ms() < stop + 1000 * TIMEOUT_S
        produce(*repeats)
        sleep_until(now_ms() + 200)
    produce(*repeats)
    later = control.run_job(structure, stop + 1, stop + 2)  # meanwhile the auditor reads the repeats

    finished = control.wait_for_success(job)
    assert finished["warnings"] == []
    assert [read_dataset(finished, name) for name in ("parked", "restarted", "moved")] == [[1], [1], [1, 2]]
    assert [
        counts["misdated"] for counts in finished["streams"] + later["streams"] if counts["misdated"]
    ] == []
    assert len(get_stream_counts(finished, "/entry/camera")["gaps"]) == 1
    with h5py.File(finished["path"]) as file:
        assert "nxwriter_misdated" not in file["entry"]
    assert control.list_reports("finished", job_id=job) == [finished]
