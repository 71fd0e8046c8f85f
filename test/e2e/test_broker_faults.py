"""Brokers hang, crash, throttle and deny access. Kafka's timeouts and the producers are at their defaults."""

import json
import os
import random
import socket
import struct
import urllib.request
from contextlib import ExitStack
from signal import Signals

import numpy as np
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    OffsetSpec,
    ResourcePatternType,
    ResourceType,
)

from support.clock import MS, TIMEOUT_S, now_ms, sleep_until, wait_until
from support.control import Control, get_stream_counts
from support.default_producer import DefaultProducer
from support.messages import Pulse, ev44, f144
from support.structure import entry, stream
from support.writer import nxwriter
from support.written import has_warning, read_dataset

SEED = int(os.environ.get("CHAOS_SEED", 1))
HOUR_MS = 3_600_000
AUTHORIZER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
}


def await_written(control, job, count):
    control.wait_for_job(
        job, lambda status: status["streams"] and get_stream_counts(status, "/entry/x")["written"] == count
    )


def read_pulse_times_ms(finished):
    return [time_ns // MS for time_ns in read_dataset(finished, "bank", "event_time_zero")]


def set_consumer_byte_rate(address, client_id, bytes_per_second):
    """Sends AlterClientQuotas v0, which librdkafka lacks."""

    def pack_string(text):
        return struct.pack(">h", len(text)) + text.encode()

    one = struct.pack(">i", 1)
    entity = one + pack_string("client-id") + pack_string(client_id)
    operation = one + pack_string("consumer_byte_rate") + struct.pack(">d?", bytes_per_second, False)
    request = struct.pack(">hhi", 49, 0, 1) + pack_string("test") + one + entity + operation + b"\0"
    host, port = address.rsplit(":", 1)
    with socket.create_connection((host, int(port)), TIMEOUT_S) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        *_, error_code = struct.unpack(">iiiih", connection.makefile("rb").read(18))
    assert error_code == 0


def find_controller(cluster):
    """The active controller's node id. Metadata responses name a random broker instead."""
    state = next(cluster.directory.glob("1/*/__cluster_metadata-0/quorum-state"))
    return json.loads(state.read_text())["leaderId"]


def check_hung_broker_shows_in_status(cluster, control, writer, job):
    def get_job_status():
        with urllib.request.urlopen(f"http://{writer.flags['http']}/status", timeout=TIMEOUT_S) as response:
            (status,) = (status for status in json.load(response)["jobs"] if status["job_id"] == job)
        return status

    with cluster.freeze(1):
        control.wait(lambda: get_job_status()["topics"][0].get("kafka_error"), "kafka_error")
        assert has_warning(get_job_status(), "waiting for Kafka")
    control.wait(lambda: "kafka_error" not in get_job_status()["topics"][0], "kafka_error to clear")
    assert not has_warning(get_job_status(), "waiting for Kafka")


def check_retention_without_permission_fails(broker, control):
    topic, start = broker.create_topic(config={"retention.ms": str(HOUR_MS)}), now_ms() - 2 * HOUR_MS
    bindings = [
        AclBinding(
            ResourceType.TOPIC,
            topic,
            ResourcePatternType.LITERAL,
            "User:ANONYMOUS",
            "*",
            operation,
            AclPermissionType.ALLOW,
        )
        for operation in (AclOperation.READ, AclOperation.WRITE)
    ]
    for created in broker.admin.create_acls(bindings).values():
        created.result()
    producer = DefaultProducer(broker.address, topic)
    producer.send(*(f144("x", (start + n) * MS, n) for n in range(25)), kafka_ms=start)
    producer.flush()
    partition = TopicPartition(topic, 0)
    wait_until(
        lambda: (
            broker.admin.list_offsets({partition: OffsetSpec.earliest()})[partition].result().offset == 25
        ),
        "the retention to apply",
    )
    producer.send(*(f144("x", (start + n) * MS, n) for n in range(25, 30)))
    producer.flush()

    finished = control.wait_for_finished(
        control.start(entry(stream("x", "f144", topic)), start_time=start, stop_time=start + 99)
    )

    assert not finished["ok"]
    assert "the records before offset 25 were deleted, and Kafka retains none" in finished["message"]


def test_faults_of_a_single_broker(clusters, writers):
    """The cases share a cluster, because one is slow to start."""
    cluster = clusters(settings=AUTHORIZER)
    broker, control = cluster.broker, Control(cluster.broker)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        http_address = f"127.0.0.1:{unused.getsockname()[1]}"
    writer = writers(control=control, time_after_stop=None, time_before_start="1s", http=http_address)
    check_retention_without_permission_fails(broker, control)
    topics, start = {"intact": broker.create_topic(), "truncated": broker.create_topic()}, now_ms()
    jobs = {
        name: control.start(entry(stream("x", "f144", topic)), start_time=start)
        for name, topic in topics.items()
    }
    for name, topic in topics.items():
        for n in range(20):
            broker.send(topic, f144("x", (start + n) * MS, n))
        await_written(control, jobs[name], 20)
    check_hung_broker_shows_in_status(cluster, control, writer, jobs["intact"])

    # This job's position is the end of the log, and comes from no record.
    positioned = control.start(entry(stream("x", "f144", topics["truncated"])), start_time=now_ms())
    control.wait_for_job(positioned, lambda status: status["state"] == "writing")
    jobs["positioned"] = positioned

    # Kafka and the writer are both down across the stop, and the broker loses the end of one log.
    stop = now_ms() + 2000
    for job in jobs.values():
        control.stop(job, stop_time=stop)
    assert writer.stop() == 0
    cluster.kill()
    (segment,) = (cluster.directory / f"1/data/{topics['truncated']}-0").glob("*.log")
    os.truncate(segment, segment.stat().st_size // 2)
    sleep_until(stop + 10_000)
    cluster.start()
    regrowing = DefaultProducer(broker.address, topics["truncated"])
    regrowing.send(*(f144("x", (start + n) * MS, n) for n in range(20, 50)))
    regrowing.flush()
    late = DefaultProducer(broker.address, topics["intact"])
    writer.start(wait=False)
    sleep_until(now_ms() + 4000)
    late.send(f144("x", stop * MS, 20))
    late.flush()

    assert read_dataset(control.wait_for_success(jobs["intact"]), "x") == list(range(21))
    truncated = control.wait_for_finished(jobs["truncated"])
    assert not truncated["ok"]
    assert "the log was truncated from offset 20 to 10" in truncated["message"]
    assert read_dataset(truncated, "x") == list(range(50))
    assert "the log was truncated from offset 20 to 10" in control.wait_for_finished(positioned)["message"]


@pytest.mark.chaos
def test_consumer_quota_only_slows_the_writer(clusters, writers):
    cluster = clusters()
    broker, control = cluster.broker, Control(cluster.broker)
    set_consumer_byte_rate(broker.address, "kgo", 1e6)
    logs, events, old_ms = broker.create_topic(), broker.create_topic(), now_ms() - HOUR_MS
    broker.send(logs, f144("x", old_ms * MS, 1), *[f144("filler", old_ms * MS, np.zeros(12_500))] * 200)
    writers(control=control)

    assert read_dataset(control.run_job(entry(stream("x", "f144", logs)), now_ms(), now_ms() + 1), "x") == [1]

    producer, start, pixels = DefaultProducer(broker.address, events), now_ms(), np.zeros(25_000, np.int32)
    times = range(start, start + 10_000, 100)
    job = control.start(entry(stream("bank", "ev44", events)), start_time=start, stop_time=times[-1])
    with producer.send_periodically(times, lambda time_ms: ev44("bank", Pulse(time_ms * MS, pixels, pixels))):
        pass
    producer.flush()
    assert read_pulse_times_ms(control.wait_for_success(job, 2 * TIMEOUT_S)) == list(times)

    discovered = nxwriter("discover", "--brokers", broker.address, "--json", events)
    assert discovered.returncode == 0, discovered.stderr
    assert '"bank"' in discovered.stdout


@pytest.mark.chaos
def test_follower_and_controller_killed_before_the_stop(clusters, writers):
    cluster = clusters(nodes=3)
    broker, control, controller = cluster.broker, Control(cluster.broker), find_controller(cluster)
    topic = wait_until(
        lambda: broker.find_leader(name := broker.create_topic()) != controller and name,
        "a topic on another node",
    )
    writers(control=control, time_after_stop=None)
    producer, start = DefaultProducer(broker.address, topic, acks=1), now_ms() + 2000
    times = range(start, start + 6000, 50)
    job = control.start(entry(stream("bank", "ev44", topic)), start_time=start, stop_time=times[-1])

    with producer.send_periodically(times):
        sleep_until(times[-1] - 500)
        os.kill(int((cluster.directory / f"{controller}/pid").read_text()), Signals.SIGKILL)
    producer.flush()

    assert (
        read_pulse_times_ms(control.wait_for_success(job, 3 * TIMEOUT_S))
        == producer.acknowledged_ms
        == list(times)
    )


@pytest.mark.chaos
def test_leader_that_hangs_before_the_stop(clusters, writers):
    cluster = clusters(nodes=3)
    broker, control = cluster.broker, Control(cluster.broker)
    topic = broker.create_topic()
    writers(control=control, time_after_stop=None)
    producer, start, leader = (
        DefaultProducer(broker.address, topic),
        now_ms() + 2000,
        broker.find_leader(topic),
    )
    times = range(start, start + 6000, 50)
    job = control.start(entry(stream("bank", "ev44", topic)), start_time=start, stop_time=times[-1])

    with ExitStack() as hang:
        with producer.send_periodically(times):
            sleep_until(times[-1] - 2000)
            hang.enter_context(cluster.freeze(leader))
        producer.flush(3 * TIMEOUT_S)

    assert read_pulse_times_ms(control.wait_for_success(job, 3 * TIMEOUT_S)) == list(times)


@pytest.mark.chaos
def test_random_kills_and_freezes_around_the_stop(clusters, writers):
    """The latest revision has every acknowledged pulse once, and the job does not fail."""
    cluster, rng = clusters(nodes=3), random.Random(SEED)
    broker, control = cluster.broker, Control(cluster.broker)
    writers(control=control, time_after_stop=None)
    for fault in rng.sample(["kill", "freeze"] * 2, 4):
        topic, node = broker.create_topic(partitions=3), rng.randint(1, 3)
        producer, start = DefaultProducer(broker.address, topic), now_ms() + 2000
        stop, duration_ms = start + 5000, rng.randrange(3000, 25_000)
        fault_ms = stop + rng.randrange(-3000, 3000)
        print(f"{fault} node {node} at {fault_ms - stop} ms from the stop, for {duration_ms} ms")
        job = control.start(entry(stream("bank", "ev44", topic)), start_time=start, stop_time=stop)

        with (
            producer.send_periodically(range(start, stop + 3000, 50), partition_count=3),
            ExitStack() as undo,
        ):
            sleep_until(fault_ms)
            if fault == "kill":
                cluster.kill(node)
                undo.callback(cluster.start)
            else:
                undo.enter_context(cluster.freeze(node))
            sleep_until(fault_ms + duration_ms)
        producer.flush(3 * TIMEOUT_S)

        expected = sorted(ms for ms in producer.acknowledged_ms if ms <= stop)
        assert len(expected) == 101

        def is_latest_revision_complete(job=job, expected=expected):
            reports = control.list_reports("finished", job_id=job)
            assert [report["message"] for report in reports if not report["ok"]] == []
            return reports and read_pulse_times_ms(reports[-1]) == expected

        control.wait(is_latest_revision_complete, "a complete file", 3 * TIMEOUT_S)
        broker.wait_for_replicas()
