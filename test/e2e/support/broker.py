"""Topics, producers and listeners, through librdkafka."""

import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import wait
from functools import cached_property
from typing import Any

import confluent_kafka as kafka
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from support.clock import TIMEOUT_S, wait_until
from support.messages import Message

MAX_MESSAGE_BYTES = 2**28 - 1024  # the broker cannot read what librdkafka sends for a larger one
LARGE_MESSAGES = {"max.message.bytes": str(2**30)}
"""The config of a topic whose messages exceed Kafka's default limit of 1 MB."""


def make_unique_name(stem: str) -> str:
    """A name that no other test uses, in this run or another."""
    return f"{stem}_{uuid.uuid4().hex[:12]}"


class Producer:
    """Sends in order and without repeats; client is there for transactions."""

    def __init__(self, config: dict[str, Any]) -> None:
        defaults = {
            "enable.idempotence": True,
            "message.max.bytes": MAX_MESSAGE_BYTES,
            "queue.buffering.max.messages": 0,
        }
        self.client = kafka.Producer(defaults | config)
        self._errors: list[kafka.KafkaError] = []

    def send(
        self,
        topic: str,
        *messages: Message | bytes,
        partition: int = 0,
        kafka_ms: int | None = None,
        key: str | None = None,
        flush: bool = True,
    ) -> None:
        """Without kafka_ms, a Message gets its data time as Kafka time, and bytes get the current time."""
        for message in messages:
            message_ms = message.time_ms if isinstance(message, Message) else 0
            self.client.produce(
                topic,
                bytes(message),
                key,
                partition=partition,
                timestamp=message_ms if kafka_ms is None else kafka_ms,
                on_delivery=self._record_delivery,
            )
            self.client.poll(0)
        if flush:
            self.flush()

    def flush(self) -> None:
        unsent_count = self.client.flush(TIMEOUT_S)
        errors, self._errors = self._errors, []
        if unsent_count or errors:
            raise RuntimeError(f"{unsent_count} messages unsent, {len(errors)} failed: {errors[:1]}")

    def _record_delivery(self, error: kafka.KafkaError | None, _: kafka.Message) -> None:
        if error:
            self._errors.append(error)


class Listener:
    """Reads a topic from its beginning, and keeps what it has read."""

    def __init__(self, config: dict[str, Any], topic: str, decode: Callable[[bytes], Any]) -> None:
        self._decode = decode
        self._messages: list[Any] = []
        self._consumer = kafka.Consumer(
            config
            | {
                "group.id": make_unique_name("listener"),
                "enable.auto.commit": False,
                "fetch.wait.max.ms": 100,
                "fetch.error.backoff.ms": 50,
                "receive.message.max.bytes": 2**31 - 1,
            }
        )
        partitions = self._consumer.list_topics(topic, TIMEOUT_S).topics[topic].partitions
        self._consumer.assign([kafka.TopicPartition(topic, p, kafka.OFFSET_BEGINNING) for p in partitions])

    def read(self) -> list[Any]:
        """Everything that has arrived so far."""
        while records := self._consumer.consume(1000, 0):
            self._messages += [self._decode(record.value()) for record in records if not record.error()]
        return self._messages

    def close(self) -> None:
        self._consumer.close()


class Broker:
    """A test's clients and topics on a cluster."""

    def __init__(self, address: str, topic_config: dict[str, str] | None = None) -> None:
        self.address, self._topic_config = address, topic_config or {}
        self._config = {"bootstrap.servers": address, "reconnect.backoff.max.ms": 500, "log_level": 2}
        self.admin = AdminClient(self._config)
        self._topics: list[str] = []
        self._listeners: list[Listener] = []

    def create_topic(
        self, stem: str = "data", partitions: int = 1, config: dict[str, str] | None = None
    ) -> str:
        """Creates a topic and returns its unique name."""
        name = make_unique_name(stem)
        self.create_topics([name], partitions, config)
        return name

    def create_topics(
        self, names: Iterable[str], partitions: int = 1, config: dict[str, str] | None = None
    ) -> None:
        """Creates topics of exactly these names. They take any timestamp, whatever the broker's default."""
        timestamp_config = {"retention.ms": "-1", "message.timestamp.after.max.ms": str(2**63 - 1)}
        config = timestamp_config | self._topic_config | (config or {})
        topics = [NewTopic(name, partitions, config=config) for name in names]
        for name, future in self.admin.create_topics(topics).items():
            future.result()
            self._topics.append(name)
            self._wait_for_partitions(name, partitions)

    def add_partitions(self, topic: str, total: int) -> None:
        self.admin.create_partitions([NewPartitions(topic, total)])[topic].result()
        self._wait_for_partitions(topic, total)
        self.default_producer.client.list_topics(topic, TIMEOUT_S)  # refreshes its metadata

    def configure_node(self, node: int, settings: dict[str, str]) -> None:
        entries = [
            ConfigEntry(*item, incremental_operation=AlterConfigOpType.SET) for item in settings.items()
        ]
        resource = ConfigResource(ConfigResource.Type.BROKER, str(node), incremental_configs=entries)
        self.admin.incremental_alter_configs([resource])[resource].result()

    def delete_records(self, topic: str, before: int, partition: int = 0) -> None:
        """Drops a partition's oldest records, as retention would."""
        for future in self.admin.delete_records([kafka.TopicPartition(topic, partition, before)]).values():
            future.result()

    def recreate_topic(self, topic: str) -> None:
        """Deletes a topic, and creates an empty one of its name."""
        self.admin.delete_topics([topic])[topic].result()
        self._topics.remove(topic)
        wait_until(
            lambda: topic not in self.admin.list_topics(timeout=TIMEOUT_S).topics, f"the deletion of {topic}"
        )
        self.create_topics([topic])

    def get_end_offset(self, topic: str, partition: int = 0) -> int:
        expected = kafka.TopicPartition(topic, partition)
        return self.admin.list_offsets({expected: OffsetSpec.latest()})[expected].result().offset

    def wait_for_replicas(self) -> None:
        """Waits until every partition has all its replicas in sync."""

        def are_in_sync() -> bool:
            topics = self.admin.list_topics(timeout=TIMEOUT_S).topics.values()
            return all(len(p.isrs) == len(p.replicas) for topic in topics for p in topic.partitions.values())

        wait_until(are_in_sync, "the replicas")

    def find_leader(self, topic: str, partition: int = 0) -> int:
        return self.admin.list_topics(topic, TIMEOUT_S).topics[topic].partitions[partition].leader

    def create_producer(self, config: dict[str, Any] | None = None) -> Producer:
        """A producer with librdkafka settings of its own, such as compression.type."""
        return Producer(self._config | (config or {}))

    @cached_property
    def default_producer(self) -> Producer:
        return self.create_producer()

    def send(self, topic: str, *messages: Message | bytes, **options: Any) -> None:
        """As Producer.send."""
        self.default_producer.send(topic, *messages, **options)

    def flush(self) -> None:
        self.default_producer.flush()

    def listen(self, topic: str, decode: Callable[[bytes], Any] = bytes) -> Listener:
        self._listeners.append(Listener(self._config, topic, decode))
        return self._listeners[-1]

    def delete_topics(self) -> None:
        if self._topics:
            wait(self.admin.delete_topics(self._topics).values())

    def close(self) -> None:
        while self._listeners:
            self._listeners.pop().close()

    def _wait_for_partitions(self, topic: str, count: int) -> None:
        def has_leaders() -> bool:
            partitions = self.admin.list_topics(topic, TIMEOUT_S).topics[topic].partitions
            return sum(partition.leader >= 0 for partition in partitions.values()) == count

        wait_until(has_leaders, f"the leaders of {topic}")
