"""What NeXus readers need of a closed file: a default plot, link targets, signals and axes."""

import os
import random
from datetime import UTC, datetime

import h5py
import numpy as np
import pytest
import scipp as sc
import streaming_data_types as ess
from streaming_data_types.area_detector_ad00 import Attribute
from streaming_data_types.dataarray_da00 import Variable

from support.clock import MS, past_window
from support.messages import Message, Pulse, ad00, arrow, da00, ev44, f144, histogram
from support.nexus import read_values
from support.readers import assert_default_plot, find_silx_issues, load_with_scippnexus
from support.structure import entry, group, link, module, stream

pytestmark = pytest.mark.usefixtures("writer")


@pytest.fixture
def window():
    return past_window()


def test_default_plot_is_the_main_data_and_is_invisible_to_scippnexus(broker, control, topic, window):
    times = [(window[0] + i) * MS for i in range(3)]
    edges = Variable("x", np.arange(5.0), ["x"], unit="mm")
    for t in times:
        broker.send(
            topic,
            f144("log", t, 1.5),
            ev44("events", Pulse(t, [1], [2])),
            ad00("frames", t, np.ones((20, 30), np.uint16)),
            da00("array", t, Variable("signal", np.ones(4), ["x"]), edges),
            histogram("hs01", "histogram", t, np.ones(4, np.int64)),
        )
    log = stream("log", "f144", topic)
    cases = {
        "/entry/log/value": [stream("silent", "ad00", topic), log],
        "/entry/events/event_index": [log, stream("events", "ev44", topic)],
        "/entry/frames/value": [stream("events", "ev44", topic), stream("frames", "ad00", topic)],
        "/entry/array/signal": [stream("array", "da00", topic)],
        "/entry/histogram/histograms": [stream("histogram", "hs01", topic)],
        "/entry/silent/value": [stream("silent", "f144", topic)],
        "/entry/log/time": [log, group("own", "NXdata", link("t", "/entry/log/time"), signal="t")],
    }
    jobs = [
        control.start(entry(*nodes), start_time=window[0], stop_time=window[1]) for nodes in cases.values()
    ]

    for (signal_path, nodes), job_id in zip(cases.items(), jobs, strict=True):
        path = control.wait_for_success(job_id)["path"]
        assert assert_default_plot(path) == signal_path
        assert set(load_with_scippnexus(path)) == {node["name"] for node in nodes} | {"nxwriter_report"}


def test_links_and_pulse_times_have_their_nexus_attributes(broker, control, topic, window):
    t = window[0] * MS
    broker.send(topic, f144("log", t, 1.5), ev44("events", Pulse(t, [1], [2])))
    broker.send(topic, *(histogram("hs01", "histogram", t + i, np.ones(3 + i)) for i in range(2)))
    nodes = [
        stream("histogram", "hs01", topic),
        stream("log", "f144", topic),
        stream("events", "ev44", topic),
        link("indirect", "/entry/position"),
        link("position", "/entry/log/value"),
        link("motor", "/entry/log"),
    ]

    path = control.run_job({"children": [group("entry", "NXentry", *nodes, default="motor")]}, *window)[
        "path"
    ]

    with h5py.File(path) as file:
        targets = [file["entry"][name].attrs["target"] for name in ("position", "indirect", "motor")]
        assert targets == ["/entry/log/value", "/entry/log/value", "/entry/log"]
        assert (
            file["entry/histogram/edges_1"].attrs["target"] == "/entry/histogram/edges_1_versions/version_1"
        )
        assert (file.attrs["default"], file["entry"].attrs["default"]) == ("entry", "motor")
        assert "cue_default_plot" not in file["entry"]
        offset = file["entry/events/event_time_zero"].attrs["offset"]
        assert datetime.fromisoformat(offset) == datetime.fromtimestamp(0, UTC)
    pulse_times = load_with_scippnexus(path)["events"].coords["event_time_zero"]
    assert sc.identical(pulse_times[0], sc.datetime(t, unit="ns"))


def test_histograms_and_data_arrays_are_valid_in_silx(broker, control, topic, window):
    counts = np.arange(12).reshape(3, 4)
    for t in (window[0] * MS, window[0] * MS + 1):
        broker.send(
            topic,
            histogram("hs01", "integers", t, counts, errors=counts / 2),
            histogram("hs01", "floats", t, counts / 1, errors=counts / 2),
            da00("bare", t, Variable("signal", counts, ["y", "x"])),
            da00("edges", t, Variable("signal", counts, ["y", "x"]), Variable("x", np.arange(5.0), ["x"])),
        )
    cases = {
        "integers": ("hs01", "histograms", ["time", "edges_1", "edges_2"]),
        "floats": ("hs01", "histograms", ["time", "edges_1", "edges_2"]),
        "no_histogram": ("hs01", "histograms", ["time"]),
        "bare": ("da00", "signal", ["time", ".", "."]),
        "edges": ("da00", "signal", ["time", ".", "x"]),
        "no_array": ("da00", "time", ["."]),
    }

    path = control.run_job(entry(*(stream(name, case[0], topic) for name, case in cases.items())), *window)[
        "path"
    ]

    assert set(cases) <= set(load_with_scippnexus(path))
    with h5py.File(path) as file:
        for name, (_, signal, axes) in cases.items():
            data = file["entry"][name]
            assert (data.attrs["signal"], data.attrs["axes"].tolist()) == (signal, axes), name
            assert find_silx_issues(data) == [], name


def test_monitor_with_per_pulse_arrays_is_a_data_array(broker, control, topic, window):
    counts = {"three": 3, "five": 5, "one": 1}
    for name, message_count in counts.items():
        for i in range(message_count):
            variables = [
                Variable("signal", np.full(4, i), ["frame_time"], unit="counts"),
                Variable("frame_time", np.arange(5.0), ["frame_time"], unit="ms"),
                Variable("reference_time", np.arange(3) + 3 * i, ["reference_time"], unit="ns"),
                Variable("frame_total", np.full(3, i), ["reference_time"], unit="counts"),
            ]
            broker.send(topic, da00(name, (window[0] + i) * MS, *variables))
    listed = [{"name": name} for name in ("signal", "reference_time", "frame_total")]
    nodes = [stream(name, "da00", topic) for name in counts]
    nodes.append(
        stream("listed", "da00", topic, "three", variables=listed, constants=[{"name": "frame_time"}])
    )

    path = control.run_job(entry(*nodes), *window)["path"]

    loaded = load_with_scippnexus(path)
    with h5py.File(path) as file:
        for name, message_count in counts.items():
            assert isinstance(loaded[name], sc.DataArray), name
            assert loaded[name].sizes == {"time": message_count, "frame_time": 4}
            assert loaded[name].coords.is_edges("frame_time")
            moved = file[f"entry/nxwriter_variables/{name}"]
            assert read_values(moved["frame_total"]) == [[i] * 3 for i in range(message_count)]
            assert moved["reference_time"][()].ravel().tolist() == list(range(3 * message_count))
        assert read_values(file["entry/listed/frame_total"]) == [[0] * 3, [1] * 3, [2] * 3]


def test_misdated_streams_keep_their_classes_and_load(broker, control, topic, window):
    t = 631_152_000 * 10**9  # 1990
    sent = [f144("inner", t, 1.5), f144("outer", t, np.ones(3)), ad00("frames", t, np.ones((2, 2), np.uint8))]
    broker.send(topic, *sent, ev44("events", Pulse(t, [1], [2])), kafka_ms=window[0] + 1)
    log = {"topic": topic, "last_value": "none"}
    outer = group("outer", None, module("f144", source="outer", **log), stream("inner", "f144", **log))
    structure = entry(outer, stream("frames", "ad00", topic), stream("events", "ev44", topic))

    path = control.run_job(structure, *window)["path"]

    misdated = load_with_scippnexus(path)["nxwriter_misdated"]
    assert misdated["events"].bins.size().values.tolist() == [1]
    assert misdated["outer"]["inner"].values.tolist() == [1.5]
    kafka_time = sc.datetime((window[0] + 1) * MS, unit="ns")
    assert sc.identical(misdated["frames"].coords["kafka_timestamp"][0], kafka_time)
    with h5py.File(path) as file:
        assert file["entry/nxwriter_misdated/outer"].attrs["NX_class"] == "NXlog"


NAMES = [
    *["signal", "x", "y", "time", "value", "data", "errors", "x_errors", "signal_errors", "x_error"],
    *["x_errors_errors", "time_errors", "depends_on", "dim_0", "dim_1", "dim_2", ".", "a/b", "a:b", "a\0b"],
    *["cue_x", "alarm_time", "frame_time", "event_index", "event_time_offset", "event_id", "x_by_row"],
    *["detector_number", "pixel_mask", "x_length", "distance", "2020", "é", "x" * 195 + "_times", "a/time"],
]
UNITS = [None, "ms", "ns", "counts", "m", "", "no such unit", "1"]
LABELS = [None, None, "Counts", "2020", "now", "1970-01-01T00:00:00Z", "0001-01-01T00:00+05:00", " ", "\0x"]
CLASSES = ["NXdata", "NXdata", "NXlog", "NXmonitor", "NXdetector"]


def generate_value(rng, max_rank):
    if rng.random() < 0.1:
        return rng.choice(["text", ".", "2020"])
    shape = [rng.choice([0, 1, 2, 2, 3, 3, 3, 4]) for _ in range(rng.randint(0, max_rank))]
    return np.full(shape, rng.randint(1, 9), rng.choice([np.float64, np.float32, np.int32, np.uint64]))


def generate_variable(rng, name, names, lengths):
    """Most variables have the lengths of their axes, or one more, and so can be coordinates."""
    value = generate_value(rng, 3)
    axis_count = np.ndim(value) if rng.random() < 0.85 else rng.randint(0, 3)
    axes = [rng.choice(names) for _ in range(axis_count)]
    if rng.random() < 0.6:
        axes = rng.sample(list(lengths), rng.randint(0, len(lengths)))
        value = np.ones(
            [lengths[axis] + (rng.random() < 0.15) for axis in axes], rng.choice([float, np.int32])
        )
    return Variable(name, value, axes, unit=rng.choice(UNITS), label=rng.choice(LABELS))


def generate_stream(rng, source, topic, times):
    """A stream's group, and messages whose few names and small lengths collide often."""
    names = rng.sample(NAMES, 3) + rng.sample(NAMES[:11], 2)
    distinct, config, nx_class = list(dict.fromkeys(names)), {}, None
    schema = rng.choice(["da00"] * 6 + ["ad00", "hs01", "f144", "arrow"])
    if schema == "da00":
        nx_class = rng.choice(CLASSES)
        if rng.random() < 0.3:
            config["constants"] = [{"name": "x"}]
            config["variables"] = [{"name": name} for name in ("signal", "y", "errors")]
            distinct = list(dict.fromkeys(["signal", "x", "y", "errors", *distinct]))
    elif schema == "arrow":
        config["time_column"] = "t"

    lengths = {axis: rng.randint(1, 4) for axis in (rng.choice(["x", *names]), *rng.sample(names, 2))}

    def generate_encoder():
        selected = rng.sample(distinct, rng.randint(1, len(distinct)))
        if schema == "da00":
            variables = [generate_variable(rng, name, names, lengths) for name in selected]
            return lambda t: da00(source, t, *variables)
        if schema == "ad00":
            frame = np.ones([rng.randint(1, 4) for _ in range(rng.randint(1, 3))], np.uint8)
            values = [generate_value(rng, 1) for _ in selected]
            values = [value if isinstance(value, str) else np.atleast_1d(value) for value in values]
            attributes = [
                Attribute(name, "", "", value) for name, value in zip(selected, values, strict=True)
            ]
            return lambda t: Message(ess.serialise_ad00(source, 0, t, frame, attributes), t)
        if schema == "hs01":
            counts = np.ones(
                [rng.randint(1, 4) for _ in range(rng.randint(1, 3))], rng.choice([np.int64, float])
            )
            errors = rng.choice([{}, {"errors": counts / 2}])
            return lambda t: histogram("hs01", source, t, counts, **errors)
        if schema == "f144":
            value = np.ones(rng.randint(1, 4))
            return lambda t: f144(source, t, value)
        return lambda t: arrow(source, t, **dict.fromkeys(selected, 1.0))

    encode, messages = generate_encoder(), []
    for t in times[: rng.randint(1, 4)]:
        messages.append(encode(t))
        if rng.random() < 0.25:
            encode = generate_encoder()
    return group(source, nx_class, module(schema, topic=topic, source=source, **config)), messages


def test_no_message_makes_scippnexus_fail_on_the_entry(broker, control, topic, window):
    """READER_SEEDS=FIRST:END selects other seeds."""
    seeds = range(*map(int, os.environ.get("READER_SEEDS", "0:200").split(":")))
    times = [(window[0] + i) * MS for i in range(4)]
    generated = [generate_stream(random.Random(seed), f"seed_{seed}", topic, times) for seed in seeds]
    broker.send(topic, *(message for _, messages in generated for message in messages))

    job_id = control.start(entry(*(node for node, _ in generated)), start_time=window[0], stop_time=window[1])

    finished = control.wait_for_finished(job_id)
    written = [counts["written"] for counts in finished["streams"] if not counts.get("companion")]
    assert sum(map(bool, written)) > 0.9 * len(seeds), finished["message"]
    try:
        load_with_scippnexus(finished["path"])
    except Exception:
        failures = {}
        for seed in seeds:
            try:
                load_with_scippnexus(finished["path"], f"entry/seed_{seed}")
            except Exception as error:
                failures[seed] = repr(error)[:150]
        pytest.fail(f"scippnexus fails on {finished['path']}, by seed: {failures}")
