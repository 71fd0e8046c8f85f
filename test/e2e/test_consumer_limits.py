"""A job's memory and reads stay in proportion to its window."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest

from support.clock import MS, TIMEOUT_S, now_ms, past_window, sleep_until
from support.default_producer import DefaultProducer
from support.messages import Pulse, ev44, f144
from support.structure import entry, stream
from support.written import read_dataset

MINUTE_MS = 60_000
MIB = 1 << 20


def read_process_counter(writer, file_name, key):
    text = Path(f"/proc/{writer.process.pid}/{file_name}").read_text()
    return int(re.search(rf"^{key}:\s+(\d+)", text, re.MULTILINE)[1])


@pytest.mark.chaos
@pytest.mark.large_messages
def test_memory_budget_bounds_decompression(broker, control, writer):
    topic, (start, stop) = broker.create_topic(partitions=8), past_window()
    producer, events = (
        broker.create_producer({"compression.type": "zstd"}),
        np.zeros(190_000_000 // 8, np.int32),
    )
    for partition in range(8):
        producer.send(
            topic, ev44("bank", Pulse((start + partition) * MS, events, events)), partition=partition
        )

    job = control.start(entry(stream("bank", "ev44", topic)), start_time=start, stop_time=stop)
    finished = control.wait_for_success(job, 4 * TIMEOUT_S)

    with h5py.File(finished["path"]) as file:
        assert len(file["entry/bank/event_id"]) == 8 * len(events)
    Path(finished["path"]).unlink()
    peak_bytes = read_process_counter(writer, "status", "VmHWM") * 1024
    print(f"peak memory: {peak_bytes / MIB:.0f} MiB")
    assert peak_bytes < 850 * MIB  # the eight records take 1,450 MiB


def test_timestamp_in_the_future_does_not_cause_a_long_read(broker, control, writer, topic):
    producer, start = DefaultProducer(broker.address, topic), now_ms() - 120 * MINUTE_MS
    events, times = np.zeros(2500, np.int32), range(start - 50 * MINUTE_MS, start + 10_000, 1000)
    producer.send(f144("other", times[0] * MS, 0), kafka_ms=times[0] + 60 * MINUTE_MS)
    for time_ms in times:  # 60 MB
        producer.send(ev44("bank", Pulse(time_ms * MS, events, events)), kafka_ms=time_ms)
    producer.flush()

    finished = control.run_job(entry(stream("bank", "ev44", topic)), start, times[-1])

    assert read_dataset(finished, "bank", "event_time_zero") == [ms * MS for ms in times[-10:]]
    (offsets,) = finished["offsets"]
    assert offsets["next_offset"] - offsets["first_offset"] < 100
    assert read_process_counter(writer, "io", "rchar") < 20 * MIB


def test_skewed_partitions_are_written_once(broker, control, writers):
    writer, topic = writers(time_after_stop="5s"), broker.create_topic(partitions=8)
    on_time_producer, late_producer = (
        DefaultProducer(broker.address, topic),
        DefaultProducer(broker.address, topic),
    )
    events, start = np.zeros(12_500, np.int32), now_ms() + 1000
    times = range(start, start + 3200, 10)
    job = control.start(entry(stream("bank", "ev44", topic)), start_time=start, stop_time=times[-1])

    def send_pulse(producer, index):
        if 0 <= index < len(times) and (index % 8 == 0) == (producer is late_producer):
            producer.send(ev44("bank", Pulse(times[index] * MS, events, events)), partition=index % 8)

    for index in range(len(times) + 50):
        sleep_until(start + 10 * index)
        send_pulse(on_time_producer, index)
        send_pulse(late_producer, index - 50)  # partition 0 is 0.5 s late
    on_time_producer.flush()
    late_producer.flush()

    finished = control.wait_for_success(job)
    assert read_dataset(finished, "bank", "event_time_zero") == [ms * MS for ms in times]
    assert read_process_counter(writer, "io", "write_bytes") < 1.3 * finished["size_bytes"] < 2 * 32e6
