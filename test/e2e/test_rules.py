"""What belongs in a file: the rules of docs/contents.md, and types taken from the data."""

import json

import h5py
import numpy as np
import pytest
import streaming_data_types as ess
from streaming_data_types.dataarray_da00 import Variable

from support import messages
from support.broker import make_unique_name
from support.clock import MS, TIMEOUT_S, now_ms, past_window
from support.control import get_stream_counts
from support.messages import Pulse, ad00, al00, ep01, ev44, f144, se00
from support.nexus import read_values
from support.structure import entry, link, stream
from support.written import assert_pulses, has_warning, read_dataset, read_log_samples

pytestmark = pytest.mark.usefixtures("writer")

HOUR_MS = 3_600_000


def make_pulses(*times):
    return [Pulse(time, [n, n + 1], [n + 2, n + 3]) for n, time in enumerate(times)]


def test_messages_are_split_at_the_window_by_sample_time(broker, control, topic):
    start, stop = past_window()
    edges = [start * MS - 1, start * MS, stop * MS, stop * MS + 1]
    pulses = make_pulses(*edges)
    broker.send(topic, f144("log", edges[1], 1), kafka_ms=start - 5000)
    broker.send(topic, ev44("bank", *pulses), se00("wave", edges, np.arange(4)), kafka_ms=start)
    broker.send(topic, f144("log", edges[3], 2), kafka_ms=start)
    broker.send(topic, f144("log", edges[2], 3), kafka_ms=stop + 500)
    structure = entry(
        stream("bank", "ev44", topic), stream("wave", "se00", topic), stream("log", "f144", topic)
    )

    finished = control.run_job(structure, start, stop)

    assert_pulses(finished, "bank", pulses[1:3])
    assert read_log_samples(finished, "wave") == [(edges[1], 1), (edges[2], 2)]
    assert read_log_samples(finished, "log") == [(edges[1], 1), (edges[2], 3)]


def test_each_sample_is_filtered_by_its_own_time(broker, control, topic):
    start, stop = past_window()
    broker.send(
        topic, f144("log", (stop + HOUR_MS) * MS, 9), f144("log", (start + 2) * MS, 2), kafka_ms=start
    )
    broker.send(topic, *[f144("neighbour", (stop + 3 * HOUR_MS) * MS, n) for n in range(3000)])
    broker.send(topic, f144("log", (start + 1) * MS, 1), kafka_ms=stop + 900)
    broker.send(topic, f144("log", (start + 3) * MS, 3), kafka_ms=stop + 5000)

    finished = control.run_job(entry(stream("log", "f144", topic)), start, stop)

    assert read_dataset(finished, "log") == [1, 2, 3]
    assert get_stream_counts(finished, "/entry/log")["late"] == 1
    assert has_warning(finished, '"log"', "1 samples reached Kafka after --time-after-stop")


def test_stop_now_drains_the_backlog(broker, control):
    topic, rng = broker.create_topic(partitions=3), np.random.default_rng(1)
    start = now_ms() - 60_000
    pulses = [Pulse.random(rng, (start + n) * MS, 20_000) for n in range(300)]
    for n, pulse in enumerate(pulses):
        broker.send(topic, ev44("bank", pulse), partition=n % 2, flush=False)  # the third stays silent
    broker.flush()

    structure = entry(stream("bank", "ev44", topic))
    control.send(
        {
            "cmd": "start",
            "job_id": "j",
            "file_name": "j.nxs",
            "start_time": start,
            "nexus_structure": structure,
        }
    )
    control.send({"cmd": "stop", "job_id": "j"})

    assert_pulses(control.wait_for_success("j"), "bank", pulses)


def test_final_window_selects_the_samples(broker, control, topic):
    start = now_ms() - 60_000
    pulses = make_pulses(*(t * MS for t in range(start, start + 10)))
    broker.send(topic, ev44("bank", *pulses), *[f144("log", p.time, n) for n, p in enumerate(pulses)])
    structure = entry(
        stream("bank", "ev44", topic), stream("log", "f144", topic), link("again", "/entry/log/value")
    )
    shortened = control.start(structure, start_time=start)
    control.wait_for_job(shortened, lambda job: get_stream_counts(job, "/entry/log")["written"] == 10)
    control.stop(shortened, stop_time=start + 3)

    # An open transaction keeps this one from closing until its stop has been moved.
    transactional = broker.create_producer({"transactional.id": make_unique_name("transactional")})
    transactional.client.init_transactions(TIMEOUT_S)
    transactional.client.begin_transaction()
    transactional.send(topic, f144("neighbour", start * MS, 0))
    moved = control.start(structure, start_time=start, stop_time=start + 3)
    control.wait_for_job(moved, lambda job: get_stream_counts(job, "/entry/log")["outside_window"] == 6)
    control.stop(moved, stop_time=start + 6)
    transactional.client.commit_transaction(TIMEOUT_S)

    finished = control.wait_for_success(moved)
    assert_pulses(finished, "bank", pulses[:7])
    counts = get_stream_counts(finished, "/entry/log")
    assert (counts["messages"], counts["written"], counts["outside_window"]) == (10, 7, 3)
    finished = control.wait_for_success(shortened)
    assert_pulses(finished, "bank", pulses[:4])
    with h5py.File(finished["path"]) as file:
        assert read_values(file["entry/again"]) == read_values(file["entry/log/value"]) == [0, 1, 2, 3]
        assert read_values(file["entry/log/maximum_value"]) == 3


def test_logs_start_with_their_last_value_and_bulk_data_does_not(broker, control, topic):
    start, stop = past_window()
    old, frame = (start - HOUR_MS) * MS, np.ones((2, 2))
    broker.send(topic, f144("log", old - 1, 1), f144("log", old, 2), al00("log", old, "MINOR", "low"))
    broker.send(topic, ep01("log", old, "CONNECTED"), ev44("bank", *make_pulses(old)))
    broker.send(
        topic, ad00("camera", old, frame), se00("wave", [old], np.ones(1)), f144("log", start * MS, 3)
    )
    modules = {"log": "f144", "bank": "ev44", "camera": "ad00", "wave": "se00"}

    finished = control.run_job(entry(*(stream(name, m, topic) for name, m in modules.items())), start, stop)

    assert read_log_samples(finished, "log") == [(old, 2), (start * MS, 3)]
    assert (
        read_dataset(finished, "log", "alarm_time")
        == read_dataset(finished, "log", "connection_status_time")
        == [old]
    )
    assert read_log_samples(finished, "camera") == read_log_samples(finished, "wave") == []
    assert_pulses(finished, "bank", [])


@pytest.mark.parametrize("compression", ["none", "deflate"])
def test_order_across_partitions_and_repeats(broker, control, compression):
    topic, rng = broker.create_topic(partitions=3), np.random.default_rng(2)
    start, stop = past_window()
    times = [start * MS + n for n in range(60)]
    pulses = [Pulse.random(rng, time, 5000) for time in times]
    frames = rng.integers(0, 9, (60, 100, 100), np.uint16)
    for n in rng.permutation(60):
        sent = [ev44("bank", pulses[n]), ad00("camera", times[n], frames[n]), f144("log", times[n], n)]
        broker.send(topic, *sent, partition=int(rng.integers(3)), flush=False)
        broker.send(topic, f144("log", times[n], n), partition=int(rng.integers(3)), flush=False)
    broker.send(topic, f144("log", times[7], -1))
    modules = {"log": "f144", "bank": "ev44", "camera": "ad00"}
    structure = entry(*(stream(name, m, topic, compression=compression) for name, m in modules.items()))

    finished = control.run_job(structure, start, stop)

    assert_pulses(finished, "bank", pulses)
    assert read_log_samples(finished, "camera") == list(zip(times, frames.tolist(), strict=True))
    assert read_dataset(finished, "log", "time") == sorted([*times, times[7]])
    assert sorted(read_log_samples(finished, "log")) == sorted(
        [*zip(times, range(60), strict=True), (times[7], -1)]
    )
    assert get_stream_counts(finished, "/entry/log")["repeats"] == 60


def test_no_value_is_truncated(broker, control, topic):
    start, stop = past_window()
    sent = {
        "large": ({}, [2**53 + 1]),
        "arrays": ({}, [np.array([1, 2]), np.array([3, 4])]),
        "rounded": ({"dtype": "float32"}, [0.1]),
        "fraction": ({"dtype": "int32"}, [1, 2.5]),
        "wrapped": ({"dtype": "uint8"}, [1, 300]),
        "grown": ({"dtype": "double"}, [1.0, np.array([2.0, 3.0])]),
        "mixed": ({"dtype": "double"}, [0.5, 2**53 + 1]),
    }
    for name, (_, series) in sent.items():
        broker.send(topic, *[f144(name, start * MS + n, value) for n, value in enumerate(series)])
    streams = [stream(name, "f144", topic, **config) for name, (config, _) in sent.items()]

    finished = control.run_job(entry(*streams, link("alias", "/entry/fraction/value")), start, stop)

    assert {name: read_dataset(finished, name) for name in sent} == {
        "large": [2**53 + 1],
        "arrays": [[1, 2], [3, 4]],
        "rounded": [float(np.float32(0.1))],
        "fraction": [1, 2.5],
        "wrapped": [1, 300],
        "grown": [[1, 0], [2, 3]],
        "mixed": [0.5, 2**53],
    }
    assert read_dataset(finished, "grown", "value_length") == [1, 2]
    assert read_dataset(finished, "mixed", "value_residual") == [0, 1]
    assert read_dataset(finished, ".", "alias") == [1, 2.5]
    assert [name for name in sent if has_warning(finished, f"/{name}/value")] == list(sent)[3:]


def test_malformed_messages_are_named_and_all_are_accounted_for(broker, control, topic):
    start, stop = past_window()
    t = start * MS
    good = make_pulses(t, t + 1)
    broker.send(
        topic,
        ev44("bank", good[0]),
        ess.serialise_ev44("bank", 0, [t], [0], [1, 2, 3], [1]),
        ess.serialise_ev44("bank", 0, [t, t], [0, 9], [1], [1]),
        ev44("bank", good[1], *make_pulses(stop * MS + 1)),
        ess.serialise_ev44("monitor", 0, [t], [0], [5, 6], []),
        bytes(ad00("camera", t, np.ones((7, 9), np.uint8))).replace(
            (9).to_bytes(8, "little"), (99).to_bytes(8, "little")
        ),
        *[f144("log", t, 1)] * 2,
        kafka_ms=start,
    )
    modules = {"bank": "ev44", "monitor": "ev44", "camera": "ad00", "log": "f144"}

    finished = control.run_job(entry(*(stream(name, m, topic) for name, m in modules.items())), start, stop)

    assert_pulses(finished, "bank", good)
    assert [n for n in range(8) if has_warning(finished, f'"{topic}" partition 0 offset {n}:')] == [1, 2, 5]
    keys = ("messages", "rejected", "written", "outside_window", "repeats")
    assert {
        name: [get_stream_counts(finished, f"/entry/{name}")[key] for key in keys] for name in modules
    } == {
        "bank": [4, 2, 2, 1, 0],
        "monitor": [1, 0, 1, 0, 0],
        "camera": [1, 1, 0, 0, 0],
        "log": [2, 0, 1, 0, 1],
    }
    with h5py.File(finished["path"]) as file:
        (note,) = (g for g in file["entry"].values() if g.attrs.get("NX_class") == "NXnote")
        assert json.loads(read_values(note["data"]))["streams"] == finished["streams"]


def make_schema_examples(t):
    """For each schema: how to make a message for a source, and a dataset with what it then holds."""
    row, grid = np.array([1, 2], np.int16), np.array([[1, 2], [3, 4]], np.uint32)
    pulse = Pulse(t, [1], [7])
    return {
        "ev44": (lambda s: ev44(s, pulse), "event_id", np.int32([7])),
        "ev42": (lambda s: messages.ev42(s, pulse), "event_id", np.uint32([7])),
        "f144": (lambda s: f144(s, t, 2**53 + 1), "value", np.int64([2**53 + 1])),
        "f142": (lambda s: messages.f142(s, t, row), "value", row[None]),
        "se00": (lambda s: se00(s, [t, t + 1], row), "value", row),
        "senv": (lambda s: messages.senv(s, [t, t + 1], row), "value", row),
        "tdct": (lambda s: messages.tdct(s, [t]), "time", np.uint64([t])),
        "ad00": (lambda s: ad00(s, t, grid), "value", grid[None]),
        "ADAr": (lambda s: messages.adar(s, t, grid), "value", grid[None]),
        "da00": (lambda s: messages.da00(s, t, Variable("signal", grid, ["y", "x"])), "signal", grid[None]),
        "hs00": (lambda s: messages.histogram("hs00", s, t, grid), "histograms", grid[None]),
        "hs01": (
            lambda s: messages.histogram("hs01", s, t, np.int32(grid)),
            "histograms",
            np.int32(grid)[None],
        ),
    }


def test_schema_type_and_shape_come_from_the_data(broker, control, topic):
    start, stop = past_window()
    expected = make_schema_examples((start // 1000 + 1) * 1000 * MS)
    streams = [stream("silent_auto", "auto", topic)]
    for schema, (make, _, _) in expected.items():
        broker.send(topic, make(schema))
        streams += [stream(schema, schema, topic), stream(f"auto_{schema}", "auto", topic, schema)]
        streams.append(stream(f"silent_{schema}", schema, topic))

    finished = control.run_job(entry(*streams), start, stop)

    with h5py.File(finished["path"]) as file:
        groups = file["entry"]
        for schema, (_, dataset, expected_values) in expected.items():
            named, auto, silent = (groups[f"{prefix}{schema}"] for prefix in ("", "auto_", "silent_"))
            for group in (named, auto):
                np.testing.assert_array_equal(
                    group[dataset][()], expected_values, err_msg=group.name, strict=True
                )
            assert set(auto) <= set(named)
            assert auto.attrs["NX_class"] == silent.attrs["NX_class"] == named.attrs["NX_class"]
            assert auto.attrs["writer_module"] == named.attrs["writer_module"]
            assert len(silent["time" if schema == "da00" else dataset]) == 0
            assert has_warning(finished, f"/silent_{schema}:", "stayed empty")
        assert groups["silent_auto"].attrs["NX_class"] == "NXlog"
    assert read_log_samples(finished, "silent_auto") == []
