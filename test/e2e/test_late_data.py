"""Samples that reach Kafka after --time-after-stop are awaited, or cause a revision."""

from pathlib import Path

import numpy as np

from support.clock import MS, now_ms
from support.default_producer import DefaultProducer, make_pulse
from support.messages import f144
from support.structure import entry, stream
from support.written import read_dataset

HOUR_MS = 3_600_000


def make_filler(time_ms, megabytes):
    return [f144("filler", time_ms * MS, np.zeros(12_500))] * (10 * megabytes)


def count_read_bytes(writer):
    """The bytes that the process has read from files and sockets."""
    counters = Path(f"/proc/{writer.process.pid}/io").read_text()
    return int(dict(line.split(": ") for line in counters.splitlines())["rchar"])


def test_source_that_is_steadily_behind_is_awaited(broker, control, writers, topic):
    writers(time_after_stop=None)
    producer, start = DefaultProducer(broker.address, topic), now_ms() + 1000
    job = control.start(entry(stream("x", "f144", topic)), start_time=start, stop_time=start + 5000)

    def make_delayed_value(time_ms):
        return f144("x", (time_ms - 20_000) * MS, (time_ms - 20_000 - start) // 1000)

    with producer.send_periodically(range(start, start + 27_000, 1000), make_delayed_value):
        finished = control.wait_for_success(job)

    assert read_dataset(finished, "x") == [-1, 0, 1, 2, 3, 4, 5]


def test_detector_that_stalls_across_the_close_causes_a_revision(broker, control, writer, topic):
    producer, start = DefaultProducer(broker.address, topic), now_ms() + 500
    times = range(start, start + 5000, 100)
    job = control.start(entry(stream("bank", "ev44", topic)), start_time=start, stop_time=times[-1])
    with producer.send_periodically(times[:30]):
        pass
    producer.flush()
    first = control.wait_for_success(job)
    first_contents = Path(first["path"]).read_bytes()

    producer.send(*map(make_pulse, times[30:]))
    producer.flush()

    (revision,) = control.wait(
        lambda: control.list_reports("finished", job_id=job, revision=2), "the revision"
    )
    assert revision["ok"], revision["message"]
    assert revision["path"].endswith(".rev2.nxs")
    assert read_dataset(revision, "bank", "event_time_zero") == [ms * MS for ms in times]
    assert Path(first["path"]).read_bytes() == first_contents


def test_replay_finds_a_late_sample_behind_a_large_backlog(broker, control, writer, topic):
    producer, start = DefaultProducer(broker.address, topic), now_ms() - HOUR_MS
    stop = start + 1000
    producer.send(f144("x", start * MS, 1), kafka_ms=start)
    producer.send(f144("x", (stop + 1) * MS, 3), kafka_ms=stop + 1)
    for seconds in range(11, 61):
        producer.send(*[f144("filler", stop * MS, np.zeros(6250))] * 32, kafka_ms=stop + 1000 * seconds)
    producer.send(f144("x", stop * MS, 2), kafka_ms=stop + 60_000)
    producer.flush()

    finished = control.run_job(entry(stream("x", "f144", topic)), start, stop)

    assert read_dataset(finished, "x") == [1, 2]
    [offsets] = finished["offsets"]
    assert offsets.pop("topic_id")
    assert offsets == {"topic": topic, "partition": 0, "first_offset": 0, "next_offset": 1603}


def test_twenty_closed_runs_share_one_audit_read(broker, control, writer, topic):
    producer, start = DefaultProducer(broker.address, topic), now_ms()
    structure = entry(stream("bank", "ev44", topic))
    run_starts = range(start, start + 2000, 100)
    for run_start in run_starts:
        producer.send(make_pulse(run_start), kafka_ms=run_start)
    producer.flush()
    jobs = [
        control.start(structure, start_time=run_start, stop_time=run_start + 99) for run_start in run_starts
    ]
    for job in jobs:
        assert control.wait_for_success(job)["warnings"] == []
    read_bytes = count_read_bytes(writer)

    producer.send(*make_filler(now_ms(), 20), make_pulse(start + 1))  # it is late for the first run only
    producer.flush()

    control.wait(lambda: control.list_reports("finished", job_id=jobs[0], revision=2), "the revision")
    assert len(control.list_reports("finished")) == len(jobs) + 1
    assert 40e6 < count_read_bytes(writer) - read_bytes < 80e6  # once by the auditor and once by the revision
