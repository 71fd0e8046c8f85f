"""Deleted records fail a job, unless they are known to precede its window."""

from support.clock import MS, now_ms, past_window
from support.default_producer import DefaultProducer
from support.jobs import SHORT_INTERVALS
from support.messages import f144
from support.structure import entry, stream
from support.written import read_dataset


def test_replay_fails_only_if_the_deletion_may_reach_its_window(broker, control, writer, topic):
    producer, (start, stop) = DefaultProducer(broker.address, topic), past_window()
    for n in range(100):
        producer.send(f144("x", (start + 10 * n) * MS, n), kafka_ms=start + 10 * n)
    producer.flush()
    broker.delete_records(topic, 50)
    structure = entry(stream("x", "f144", topic))

    half = control.wait_for_finished(control.start(structure, start_time=start, stop_time=stop))
    later = control.run_job(structure, start + 505, stop)

    assert not half["ok"]
    assert "the records before offset 50 were deleted" in half["message"]
    assert read_dataset(half, "x") == read_dataset(later, "x") == list(range(50, 100))


def test_deletion_while_a_suspended_job_awaits_its_start_is_no_failure(broker, control, writers, topic):
    writer, producer = writers(**SHORT_INTERVALS), DefaultProducer(broker.address, topic)
    start = now_ms() + 3_600_000
    job = control.start(entry(stream("x", "f144", topic)), start_time=start)
    control.wait_for_job(job, lambda status: status["state"] == "waiting")
    assert writer.stop() == 0
    producer.send(f144("x", now_ms() * MS, 1), f144("x", now_ms() * MS + 1, 2))
    producer.flush()
    broker.delete_records(topic, 2)

    writer.start()
    control.wait_for_job(
        job, lambda status: [p["offset"] for t in status["topics"] for p in t["partitions"]] == [2]
    )
    control.stop(job)

    control.wait_for_success(job)
