"""A producer with librdkafka's default settings, as instruments use."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import confluent_kafka as kafka

from support.clock import MS, TIMEOUT_S, now_ms, sleep_until
from support.messages import Message, Pulse, ev44


def make_pulse(time_ms: int) -> Message:
    """An ev44 message of the source "bank"."""
    return ev44("bank", Pulse(time_ms * MS, [1, 2], [3, time_ms % 1000]))


class DefaultProducer:
    """Records get the current time as their Kafka timestamp, unless kafka_ms is given."""

    def __init__(self, address: str, topic: str, **config: Any) -> None:
        self.topic = topic
        self.acknowledged_ms: list[int] = []
        """The sample times of the messages that Kafka has acknowledged."""
        self._client = kafka.Producer({"bootstrap.servers": address, "log_level": 0} | config)

    def send(self, *messages: Message, kafka_ms: int = 0, partition: int = 0) -> None:
        """Does not wait for the acknowledgements."""
        for message in messages:

            def record_delivery(error: kafka.KafkaError | None, _: Any, ms: int = message.time_ms) -> None:
                if not error:
                    self.acknowledged_ms.append(ms)

            self._client.produce(
                self.topic,
                bytes(message),
                partition=partition,
                timestamp=kafka_ms,
                on_delivery=record_delivery,
            )
            self._client.poll(0)

    def flush(self, timeout: float = TIMEOUT_S) -> None:
        assert self._client.flush(timeout) == 0

    @contextmanager
    def send_periodically(
        self, times_ms: range, make_message: Callable[[int], Message] = make_pulse, partition_count: int = 1
    ) -> Iterator[None]:
        """Sends make_message(time) at each of times_ms in a thread. The exit waits for the last."""

        def send_all() -> None:
            for index, time_ms in enumerate(times_ms):
                if time_ms > now_ms():
                    sleep_until(time_ms)
                self.send(make_message(time_ms), partition=index % partition_count)

        thread = threading.Thread(target=send_all)
        thread.start()
        try:
            yield
        finally:
            thread.join()
