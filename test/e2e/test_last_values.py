"""A log starts with its newest earlier value: by search, from a compacted copy, or not at all."""

from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from support.broker import Broker
from support.clock import MS, now_ms, past_window, wait_until
from support.control import get_stream_counts
from support.messages import arrow, f144
from support.structure import entry, stream
from support.written import has_warning, read_dataset, read_log_samples

DAY_MS = 86_400_000


def send_filler(broker, topic, time_ms, count, partition=0):
    broker.send(topic, *[f144("neighbour", time_ms * MS, 0)] * count, partition=partition)


def test_search_finds_the_newest_value_of_any_partition(broker, control, writer):
    topic = broker.create_topic(partitions=3)
    start, stop = past_window()
    newest = (start - 3 * DAY_MS) * MS
    broker.send(topic, f144("parked", newest, 2), f144("unexpected", newest, 9), partition=0)
    broker.send(topic, f144("parked", newest - 1, 1), partition=1)
    broker.send(topic, f144("guessed", newest, 5), partition=2)
    send_filler(broker, topic, start - DAY_MS, 20_000)
    broker.send(topic, f144("parked", start * MS, 3), f144("new", start * MS, 4), partition=1)
    structure = entry(
        stream("parked", "f144", topic),
        stream("guessed", "auto", topic),
        stream("new", "f144", topic),
        stream("unexpected", "f144", topic, last_value="none"),
    )

    finished = control.run_job(structure, start, stop)

    assert read_log_samples(finished, "parked") == [(newest, 2), (start * MS, 3)]
    assert read_log_samples(finished, "guessed") == [(newest, 5)]
    assert read_log_samples(finished, "unexpected") == []
    assert get_stream_counts(finished, "/entry/parked")["last_value"] == "found"
    assert get_stream_counts(finished, "/entry/new")["last_value"] == "not_found"
    assert has_warning(finished, '"new"', "no last value")


def test_each_column_of_an_arrow_stream_has_its_own_last_value(broker, control, writer, topic):
    start, stop = past_window()
    broker.send(topic, arrow("cryo", (start - 2 * DAY_MS) * MS, setpoint=4.2))
    broker.send(topic, *[f144("neighbour", (start - DAY_MS) * MS, list(range(10_000)))] * 200)
    broker.send(topic, arrow("cryo", (start - DAY_MS) * MS, retired=7))
    for age_s in range(100, 0, -1):
        broker.send(topic, arrow("cryo", (start - 1000 * age_s) * MS, temp=age_s, setpoint=None), flush=False)
    broker.send(topic, arrow("cryo", start * MS, temp=0, new=1))

    finished = control.run_job(entry(stream("cryo", "arrow", topic, time_column="t")), start, stop)

    actual = {name: read_dataset(finished, f"cryo/{name}") for name in ("temp", "setpoint", "retired", "new")}
    assert actual == {"temp": [1, 0], "setpoint": [4.2], "retired": [7], "new": [1]}
    assert has_warning(finished, "no last value from before the start was found for new")


def test_job_that_starts_later_takes_the_value_of_that_time(broker, control, writer, topic):
    start = now_ms() + 3_600_000
    broker.send(topic, f144("x", (now_ms() - DAY_MS) * MS, 1))
    job = control.start(entry(stream("x", "f144", topic)), start_time=start)
    control.wait_for_job(
        job, lambda status: get_stream_counts(status, "/entry/x").get("last_value") == "found"
    )
    broker.send(topic, f144("x", now_ms() * MS, 2))
    control.stop(job)

    assert read_dataset(control.wait_for_success(job), "x") == [2]


def test_search_has_a_budget(broker, control, writers, topic):
    writers(last_value_search_bytes="200KiB")
    start, stop = past_window()
    broker.send(topic, f144("deep", (start - 2 * DAY_MS) * MS, 1))
    send_filler(broker, topic, start - DAY_MS, 10_000)
    broker.send(topic, f144("shallow", (start - 60_000) * MS, 2))

    two_stream_report = control.run_job(
        entry(stream("deep", "f144", topic), stream("shallow", "f144", topic)), start, stop
    )
    no_companions = {"enable_alarm_info": False, "enable_epics_con_info": False}
    one_stream_report = control.run_job(entry(stream("shallow", "f144", topic, **no_companions)), start, stop)

    assert (read_dataset(two_stream_report, "deep"), read_dataset(two_stream_report, "shallow")) == ([], [2])
    assert get_stream_counts(two_stream_report, "/entry/deep")["last_value"] == "incomplete"
    assert get_stream_counts(two_stream_report, "/entry/shallow")["last_value"] == "found"
    assert has_warning(two_stream_report, '"deep"', topic, "budget") and has_warning(
        two_stream_report, '"deep"', "no last value"
    )
    assert has_warning(two_stream_report, '"shallow"', "al00", "budget")  # an alarm may lie further back
    assert one_stream_report["warnings"] == []


def create_compacted_copy(broker, superseded, *kept):
    """A topic from which Kafka has removed the first message. Each argument is a (source, message) pair."""
    topic = broker.create_topic(
        "copy", config={"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    )
    for source, message in (superseded, *kept):
        broker.send(topic, message, key=source)

    def is_compacted():
        broker.send(
            topic, f144("segment_trigger", now_ms() * MS, 0), key="segment_trigger"
        )  # only closed segments are cleaned
        (found,) = broker.admin.list_offsets({TopicPartition(topic, 0): OffsetSpec.for_timestamp(1)}).values()
        return found.result().offset > 0

    wait_until(is_compacted, "Kafka to compact the copy")
    return topic


def test_compacted_copy(broker, control, writer, topic):
    start, stop = past_window()
    old = (start - 2 * DAY_MS) * MS
    before, after = f144("replaced", old, 1), f144("replaced", start * MS, 2)
    copied = f144("lagging", old, 3)
    copy = create_compacted_copy(
        broker, ("replaced", before), ("aged", f144("aged", old, 5)), ("lagging", copied), ("replaced", after)
    )
    broker.send(topic, before, copied, f144("lagging", old + DAY_MS * MS, 4))
    send_filler(broker, topic, start - 60_000, 1000)
    broker.send(topic, after)
    names = ("replaced", "lagging", "aged")
    streams = [stream(name, "f144", topic, last_value="compacted", last_value_topic=copy) for name in names]

    finished = control.run_job(entry(*streams), start, stop)

    assert [read_dataset(finished, name) for name in names] == [[1, 2], [4], [5]]


def test_compacted_copy_on_another_cluster(broker, clusters, control, writers, topic):
    other = Broker(clusters().env["KAFKA_BROKERS"])
    start, stop = past_window()
    old = (start - DAY_MS) * MS
    copy = create_compacted_copy(other, ("x", f144("x", old - 1, 1)), ("x", f144("x", old, 2)))
    broker.send(topic, f144("x", start * MS, 3))
    writers(last_value_brokers=other.address)

    finished = control.run_job(
        entry(stream("x", "f144", topic, last_value="compacted", last_value_topic=copy)), start, stop
    )

    assert read_log_samples(finished, "x") == [(old, 2), (start * MS, 3)]
