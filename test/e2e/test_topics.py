"""Topics that are created late, gain partitions, or are compressed, transactional, compacted or delayed."""

import numpy as np
import pytest

from support.broker import make_unique_name
from support.clock import MS, TIMEOUT_S, now_ms, past_window
from support.control import get_stream_counts
from support.messages import Pulse, ev44, f144
from support.structure import entry, stream
from support.written import assert_pulses, has_warning, read_dataset

pytestmark = pytest.mark.usefixtures("writer")

HOUR_MS = 3_600_000


def count_written(job, name):
    return get_stream_counts(job, f"/entry/{name}")["written"]


def test_topics_and_partitions_created_late_or_never(broker, control, topic):
    late_topic, missing_topic, start = make_unique_name("late"), make_unique_name("never"), now_ms()
    topics = {"growing": topic, "late": late_topic, "never": missing_topic}
    job = control.start(entry(*(stream(name, "f144", t) for name, t in topics.items())), start_time=start)
    broker.send(topic, f144("growing", start * MS, 1))
    status = control.wait_for_job(
        job, lambda job: count_written(job, "growing") and has_warning(job, "waiting for topic", late_topic)
    )
    assert {t["name"] for t in status["topics"] if t.get("missing")} == {late_topic, missing_topic}

    broker.create_topics([late_topic])
    broker.send(late_topic, f144("late", (start - HOUR_MS) * MS, 2), f144("late", start * MS, 3))
    broker.add_partitions(topic, 3)
    broker.send(topic, f144("growing", start * MS + 1, 4), partition=2)
    control.stop(job)

    finished = control.wait_for_finished(job)
    assert (
        not finished["ok"] and missing_topic in finished["message"] and late_topic not in finished["message"]
    )
    assert [read_dataset(finished, name) for name in topics] == [[1, 4], [2, 3], []]
    assert missing_topic not in broker.admin.list_topics(timeout=TIMEOUT_S).topics


def test_compressed_batches(broker, control, topic):
    start, stop = past_window()
    pulses = [Pulse(start * MS + n, np.arange(9000) // 9, np.full(9000, n)) for n in range(40)]
    for n, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        producer = broker.create_producer({"compression.type": codec, "linger.ms": 100})
        producer.send(topic, *[ev44("bank", pulse) for pulse in pulses[10 * n : 10 * n + 10]])

    assert_pulses(control.run_job(entry(stream("bank", "ev44", topic)), start, stop), "bank", pulses)


def test_transactions(broker, control, topic):
    start, stop = past_window()
    producer = broker.create_producer({"transactional.id": make_unique_name("transactions")})
    producer.client.init_transactions(TIMEOUT_S)
    commit, abort = producer.client.commit_transaction, producer.client.abort_transaction
    for value, time, end in [
        (1, start - HOUR_MS, commit),
        (-1, start - HOUR_MS + 1, abort),
        (-2, start, abort),
    ]:
        producer.client.begin_transaction()
        producer.send(topic, f144("x", time * MS, value))
        end(TIMEOUT_S)
    producer.client.begin_transaction()
    producer.send(topic, f144("x", (start + 1) * MS, 2))
    broker.send(topic, f144("x", (start + 2) * MS, 3))

    job = control.start(entry(stream("x", "f144", topic)), start_time=start, stop_time=stop)
    control.wait_for_job(job, lambda job: job["state"] == "draining" and job["topics"][0]["lag"] == 2)
    commit(TIMEOUT_S)

    assert read_dataset(control.wait_for_success(job), "x") == [1, 2, 3]


def test_log_append_time(broker, control):
    topic = broker.create_topic(config={"message.timestamp.type": "LogAppendTime"})
    start = now_ms()
    broker.send(topic, f144("x", (start - HOUR_MS) * MS, 1), f144("x", start * MS, 2), kafka_ms=1)
    job = control.start(entry(stream("x", "f144", topic)), start_time=start)
    status = control.wait_for_job(job, lambda job: count_written(job, "x") == 2)
    control.stop(job)

    assert 0 <= status["topics"][0]["kafka_latency_ms"] <= now_ms() - start
    assert read_dataset(control.wait_for_success(job), "x") == [1, 2]


def test_replay_of_a_compacted_window_fails(broker, control):
    start, stop = past_window()
    config = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    # The first topic loses records between others, and the second all but its last.
    topics = {"some": broker.create_topic(config=config), "all": broker.create_topic(config=config)}
    for n in range(20):
        broker.send(topics["some"], f144("some", (start + 10 * n) * MS, n), key="shared" if n % 5 else str(n))
        broker.send(topics["all"], f144("all", (start + 10 * n) * MS, n), key="shared")
    structure = entry(*(stream(name, "f144", topic) for name, topic in topics.items()))

    def replay_if_compacted():
        for topic in topics.values():
            broker.send(topic, f144("roller", now_ms() * MS, 0), key="roller")
        finished = control.wait_for_finished(control.start(structure, start_time=start, stop_time=stop))
        contents = [read_dataset(finished, name) for name in topics]
        assert not finished["ok"] or contents == [list(range(20))] * 2
        return contents == [[0, 5, 10, 15, 19], [19]] and finished

    failures = control.wait(replay_if_compacted, "a file of the compacted topics")["message"].split("; ")
    for topic in topics.values():
        assert any(topic in failure for failure in failures)
    assert any("log compaction" in failure for failure in failures)


@pytest.mark.parametrize("resent", [False, True])
def test_window_older_than_the_retention(broker, control, resent):
    topic, start = broker.create_topic(config={"retention.ms": str(HOUR_MS)}), now_ms() - 2 * HOUR_MS
    broker.send(topic, f144("x", start * MS, 1))
    if resent:
        broker.send(topic, f144("unchanged", (start - HOUR_MS) * MS, 0))
    broker.send(topic, f144("x", (start + 1) * MS, 2), f144("x", now_ms() * MS, 3))
    broker.delete_records(topic, 1)

    job = control.start(entry(stream("x", "f144", topic)), start_time=start, stop_time=start + 10)

    finished = control.wait_for_finished(job)
    assert not finished["ok"]
    assert "retention of 1h0m0s does not reach" in finished["message"]


def test_quiet_topic_loses_none_of_its_first_messages(broker, control):
    empty, expired_topic = broker.create_topic(partitions=2), broker.create_topic()
    broker.send(expired_topic, f144("aged", (now_ms() - HOUR_MS) * MS, -1))
    broker.delete_records(expired_topic, 1)
    start = now_ms()
    structure = entry(stream("empty", "f144", empty), stream("aged", "f144", expired_topic))

    control.send(
        {
            "cmd": "start",
            "job_id": "j",
            "file_name": "j.nxs",
            "start_time": start,
            "nexus_structure": structure,
        }
    )
    for n in range(100):  # while the writer seeks
        broker.send(empty, f144("empty", start * MS + n, n), partition=n % 2, flush=False)
        broker.send(expired_topic, f144("aged", start * MS + n, n))
    control.stop("j")

    finished = control.wait_for_success("j")
    assert read_dataset(finished, "empty") == read_dataset(finished, "aged") == list(range(100))


def test_status_reports_latency_and_wrong_clocks(broker, control):
    topics = {name: broker.create_topic() for name in ("delayed", "fast", "slow")}
    job = control.start(entry(*(stream(name, "f144", topic) for name, topic in topics.items())))

    def has_all_warnings(status):
        broker.send(topics["delayed"], f144("delayed", (now_ms() - 3000) * MS, 1))
        broker.send(topics["fast"], f144("fast", (now_ms() + HOUR_MS) * MS, 1), kafka_ms=now_ms())
        broker.send(topics["slow"], f144("slow", (now_ms() - HOUR_MS) * MS, 1), kafka_ms=now_ms())
        expected = [
            (topics["delayed"], "--time-after-stop is 1s"),
            ('"fast"', "may be fast"),
            ('"slow"', "misdated"),
        ]
        return all(has_warning(status, *parts) for parts in expected)

    topic_statuses = {topic["name"]: topic for topic in control.wait_for_job(job, has_all_warnings)["topics"]}
    control.stop(job)

    delayed, fast, slow = (topic_statuses[topic] for topic in topics.values())
    assert delayed["kafka_latency_ms"] == delayed["data_latency_ms"] >= 3000
    assert fast["data_latency_ms"] < -HOUR_MS / 2 < fast["kafka_latency_ms"]
    assert slow["kafka_latency_ms"] < HOUR_MS / 2 < slow["data_latency_ms"]
    assert has_warning(control.wait_for_success(job), '"fast"', "may be fast")
