"""Each schema's datasets are those that readers of ESS's files know, without the faults of ESS's writer."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
import scippnexus as snx
import streaming_data_types as ess
from streaming_data_types.dataarray_da00 import Variable

from support.clock import MS, past_window
from support.control import get_stream_counts
from support.messages import (
    Message,
    Pulse,
    ad00,
    adar,
    al00,
    da00,
    ep01,
    ev42,
    ev44,
    f142,
    f144,
    histogram,
    se00,
    senv,
    tdct,
)
from support.nexus import assert_events, load_stream, read_samples, read_values
from support.structure import dataset, entry, group, link, module, stream

pytestmark = pytest.mark.usefixtures("writer")

SECOND = 1000 * MS
TIME = {"units": "ns", "start": "1970-01-01T00:00:00Z"}
PULSE_EPOCH = "1970-01-01T00:00:00.0000000000Z"
FRAME = np.arange(6, dtype=np.uint16).reshape(2, 3)


@pytest.fixture
def t():
    """A whole second in the past, at which the job starts."""
    return past_window()[0] // 1000 * SECOND


@pytest.fixture
def write(broker, control, topic, t):
    """Sends messages, runs a pl72 of 10 s on a group for each keyword, and returns the report."""

    def run(messages, *nodes, **modules):
        broker.send(topic, *messages, kafka_ms=t // MS)
        groups = [stream(name, schema, topic, **config) for name, (schema, config) in modules.items()]
        return control.wait_for_success(
            control.send_pl72(entry(*groups, *nodes), start_time=t // MS, stop_time=t // MS + 10_000)
        )

    return run


def read_attributes(node):
    """All but "target", which marks whichever datasets the default plot links to."""
    return {
        name: v.decode() if isinstance(v, bytes) else np.asarray(v).tolist()
        for name, v in node.attrs.items()
        if name != "target"
    }


def read_contents(node):
    """Each dataset's type, values and attributes."""
    return {
        name: (child.dtype.str[1:], read_values(child), read_attributes(child))
        for name, child in node.items()
    }


def expect_cues(indices=(), times=()):
    return {"cue_index": ("i8", list(indices), {}), "cue_timestamp_zero": ("i8", list(times), TIME)}


def expect_statistics(minimum, maximum, mean, **units):
    values = {"minimum_value": minimum, "maximum_value": maximum, "average_value": mean}
    return {name: ("f8", value, units) for name, value in values.items()}


def expect_alarms(times=(), severities=(), texts=()):
    return {
        "alarm_time": ("u8", list(times), TIME),
        "alarm_severity": ("i2", list(severities), {}),
        "alarm_message": ("S200", list(texts), {}),
    }


def expect_connection(times=(), states=()):
    return {
        "connection_status_time": ("u8", list(times), TIME),
        "connection_status": ("i2", list(states), {}),
    }


def list_event_layouts(t):
    pulses = [Pulse(t, [10, 20], [1, 2]), Pulse(t + 100, [], []), Pulse(t + 200, [30], [3])]

    def expect_layout(kind):
        return {
            "event_time_offset": (kind, [10, 20, 30], {"units": "ns"}),
            "event_id": (kind, [1, 2, 3], {}),
            "event_time_zero": ("u8", [t, t + 100, t + 200], TIME | {"offset": PULSE_EPOCH}),
            "event_index": ("i8", [0, 2, 2], {}),
        }

    yield (
        "ev44",
        {"cue_interval": 2},
        [ev44("ev44", *pulses)],
        expect_layout("i4") | expect_cues([2], [t + 230]),
    )
    yield "ev42", {}, [ev42("ev42", pulse) for pulse in pulses], expect_layout("u4") | expect_cues()


def list_log_layouts(t):
    time, companions = {"time": ("u8", [t, t + SECOND], TIME)}, expect_alarms() | expect_connection()
    yield (
        "f144",
        {"dtype": "float", "value_units": "K", "cue_interval": 2},
        [f144("f144", t, 1), f144("f144", t + SECOND, 2.5), al00("f144", t, "MINOR", "")],
        time
        | {"value": ("f4", [1, 2.5], {"units": "K"})}
        | expect_statistics(1, 2.5, 1.75, units="K")
        | expect_cues([1], [t + SECOND])
        | companions
        | expect_alarms([t], [1], ["NO ALARM MESSAGE"]),
    )
    yield (
        "f142",
        {"type": "int32"},
        [f142("f142", t, 1), f142("f142", t + SECOND, 4, status=3, severity=1)],
        time
        | {"value": ("i4", [[1], [4]], {})}
        | {"alarm_time": ("u8", [t + SECOND], TIME), "alarm_status": ("S32", ["HIHI"], {})}
        | {"alarm_severity": ("i2", [2], {})}
        | expect_statistics(1, 4, 2.5)
        | expect_cues()
        | expect_connection(),
    )
    yield "al00", {}, [al00("al00", t, "INVALID", "kaputt ✗")], expect_alarms([t], [3], ["kaputt ✗"])
    yield "ep01", {}, [ep01("ep01", t, "REMOTE_ERROR")], expect_connection([t], [7])
    yield "ep00", {}, [ess.serialise_ep00(t, 3, "ep00")], expect_connection([t], [3])
    sent = [ess.serialise_ns10("ns10", text, t // SECOND + i) for i, text in enumerate(["1", "2.5"])]
    yield "ns10", {}, sent, time | {"value": ("f8", [1, 2.5], {})} | expect_cues()
    common_datasets = expect_cues([0, 1], [t, t + SECOND]) | time | companions
    yield "tdct", {}, [tdct("tdct", [t]), tdct("tdct", [t + SECOND])], common_datasets
    for schema, encode in (("se00", se00), ("senv", senv)):
        sent = [encode(schema, [t + i * SECOND], np.array([7 + i], np.int16)) for i in range(2)]
        yield schema, {"dtype": "int32"}, sent, common_datasets | {"value": ("i4", [7, 8], {})}
    for schema, encode, units in (("ad00", ad00, {"units": ""}), ("ADAr", adar, {})):
        sent = [encode(schema, t + i * SECOND, FRAME + i) for i in range(2)]
        frames = {
            "value": ("u2", [FRAME.tolist(), (FRAME + 1).tolist()], units),
            "frame_id": ("i8", [0, 0], {}),
        }
        yield schema, {"dtype": "uint16", "array_size": [2, 3]}, sent, time | frames | expect_cues()


def list_array_layouts(t):
    config = {
        "variables": [
            {"name": "counts", "data_type": "uint16", "shape": [2, 3], "axes": ["y", "x"], "unit": 9}
        ],
        "constants": [
            {"name": "x", "axes": ["x"], "unit": "mm", "data": {"first": 0.0, "last": 1.5, "size": 4}},
            {"name": "y", "axes": ["y"], "label": "row", "data_type": "int64", "shape": [2]},
        ],
    }
    variables = Variable("counts", FRAME, ["y", "x"], unit="counts"), Variable("y", np.array([5, 6]), ["y"])
    yield (
        "da00",
        config,
        [da00("da00", t, *variables)],
        {
            "time": ("u8", [t], TIME),
            "counts": ("u2", [FRAME.tolist()], {"axes": "time:y:x", "units": "counts"}),
            "x": ("f8", [0, 0.5, 1, 1.5], {"axes": "x", "units": "mm", "last_good": 2}),
            "y": ("i8", [5, 6], {"axes": "y", "long_name": "row"}),
        }
        | expect_cues(),
    )
    axis = {"size": 3, "label": "Position", "unit": "mm", "dataset_name": "x", "edges": [0, 1, 2, 3]}
    declared = {"data_type": "uint64", "error_type": "double", "edge_type": "double", "shape": [axis]}
    for schema, config, kind, edges in (("hs00", declared, "u8", "x"), ("hs01", {}, "i8", "edges_1")):
        counts = np.arange(18, dtype=kind).reshape(6, 3)
        times = [t + i for i in range(6)]
        yield (
            schema,
            config,
            [
                histogram(schema, schema, time, row, errors=row / 2, info="counting")
                for time, row in zip(times, counts, strict=True)
            ],
            {
                "histograms": (kind, counts.tolist(), {}),
                "errors": ("f8", (counts / 2).tolist(), {"units": ""}),
                "data": (kind, [15, 16, 17], {}),
                "timestamps": ("u8", [[time, 1] for time in times], {}),
                "time": ("u8", times, TIME),
                "info": ("S200", ["counting"] * 6, {}),
                "info_timestamp": ("u8", times, TIME),
                edges: ("f8", [0, 1, 2, 3], {"units": "mm", "axis": 1, "last_good": 2}),
            },
        )


def test_layouts(write, topic, t):
    cases = [*list_event_layouts(t), *list_log_layouts(t), *list_array_layouts(t)]
    assert len(cases) == 16

    finished = write([m for case in cases for m in case[2]], **{case[0]: case[:2] for case in cases})

    with h5py.File(finished["path"]) as file:
        for schema, _, _, expected in cases:
            node = file["entry"][schema]
            assert read_contents(node) == expected, schema
            nx_class = {"ev": "NXevent_data", "da": "NXdata", "hs": "NXdata"}.get(schema[:2], "NXlog")
            group_attributes = {
                "NX_class": nx_class,
                "topic": topic,
                "source": schema,
                "writer_module": schema,
            }
            assert group_attributes.items() <= read_attributes(node).items()
        assert {"signal": "counts", "axes": ["time", "y", "x"]}.items() <= read_attributes(
            file["entry/da00"]
        ).items()
        assert file["entry/ad00/value"].maxshape == (None, 2, 3)
    with snx.File(finished["path"]) as file:
        for schema in ("ev44", "ev42", "f144", "f142", "tdct", "se00", "senv", "ad00", "ADAr"):
            assert load_stream(file, f"entry/{schema}").shape[0] in (2, 3), schema
        assert load_stream(file, "entry/da00").sizes == {"time": 1, "y": 2, "x": 3}
        for schema in ("hs00", "hs01"):  # ESS's layout is no single array
            with pytest.warns(UserWarning, match="Falling back"):
                assert file["entry"][schema][()]["data"].values.tolist() == [15, 16, 17]


def test_events_are_split_at_the_window_and_stay_aligned(write, topic, t):
    inside = [Pulse(t, [], []), Pulse(t + 1, [1, 2], [3, 4]), Pulse(t + 10 * SECOND, [5], [6])]
    outside = [Pulse(t - 1, [9], [9]), Pulse(t + 10 * SECOND + 1, [9], [9])]
    monitor = [Pulse(t, [7, 8], []), Pulse(t + 1, [9], [])]

    finished = write(
        [
            ev44("bank", outside[0], *inside[:2]),
            ev44("bank", Pulse(t + 2, [1, 2, 3], [1])),
            ess.serialise_ev44("bank", 0, [], [], [1], [1]),
            ev44("bank", inside[2], outside[1]),
            ev44("monitor", *monitor),
        ],
        stream("found", "auto", topic, "monitor"),
        bank=("ev44", {}),
        monitor=("ev44", {}),
    )

    assert get_stream_counts(finished, "/entry/bank")["rejected"] == 2
    with h5py.File(finished["path"]) as file:
        assert_events(file["entry/bank"], inside)
    with snx.File(finished["path"]) as file:
        for name in ("monitor", "found"):
            assert "event_id" not in file["entry"][name]
            assert load_stream(file, f"entry/{name}").bins.size().values.tolist() == [2, 1]


def test_logs_lose_nothing(write, t):
    long_text, big = "é" * 300, 2**63 - 1
    finished = write(
        [
            *(f144("arrays", t + i, value) for i, value in enumerate([1.0, np.array([2.0, 3.0]), 4.0])),
            *(f144("repeats", t, value) for value in (1, 2, 2)),
            al00("repeats", t, "MINOR", "low"),
            al00("repeats", t, "MAJOR", long_text),
            f144("future", t + 3600 * SECOND, 9),
            f144("future", t + 1, 1),
            f144("future", t - 2, -2),
            f144("future", t - 1, -1),
            f144("wide", t, big),
            Message(ess.serialise_se00("wave", 0, t, 10, 0, np.array([0.5, 1.5])), t),
            ess.serialise_se00("wave", 0, t, 0, 0, np.array([1.0, 2.0]), value_timestamps=np.array([t])),
            f142("text", t, "open"),
            *(ess.serialise_ns10("cache", text, t // SECOND + i) for i, text in enumerate(["1", "'off'"])),
        ],
        arrays=("f144", {"dtype": "double"}),
        repeats=("f144", {}),
        future=("f144", {}),
        wide=("f144", {"dtype": "int64"}),
        cache=("ns10", {}),
        empty=("f144", {}),
        wave=("se00", {}),
        text=("f142", {"type": "string"}),
    )

    assert get_stream_counts(finished, "/entry/wave")["rejected"] == 1
    with h5py.File(finished["path"]) as file:
        logs = file["entry"]
        rows = zip(read_values(logs["arrays/value"]), read_values(logs["arrays/value_length"]), strict=True)
        assert [row[:length] for row, length in rows] == [[1], [2, 3], [4]]
        assert read_samples(logs["repeats"]) == [(t, 1), (t, 2)]
        assert read_values(logs["repeats/alarm_message"]) == ["low", long_text]
        assert read_samples(logs["future"]) == [(t - 1, -1), (t + 1, 1)]
        assert read_samples(logs["wide"]) == [(t, big)]
        assert np.isnan([read_values(logs["empty"][name]) for name in expect_statistics(0, 0, 0)]).all()
        assert read_samples(logs["wave"]) == [(t, 0.5), (t + 10, 1.5)]
        assert read_samples(logs["text"]) == [(t, ["open"])]
        assert (read_values(logs["cache/value"])[0], read_values(logs["cache/value_text"])) == (
            1,
            ["", "'off'"],
        )


def enlarge_shape(message):
    """The message, with a shape that FRAME's payload is too short for."""
    return bytes(message).replace(np.array(FRAME.shape).tobytes(), np.array([9, 9]).tobytes())


def test_arrays_stay_aligned_with_their_times(write, t):
    config = {
        "variables": [
            {"name": "a", "data_type": "float64", "shape": [2], "axes": ["x"], "unit": 5},
            {"name": "b", "data_type": "int32", "shape": [2], "axes": ["x"]},
        ],
        "constants": [{"name": "x", "data": {"first": 0, "last": 3, "size": 3}}],
    }
    a, b = (
        Variable("a", np.array([1.0, 2.0]), ["x"], unit="V"),
        Variable("b", np.array([3, 4], np.int32), ["x"]),
    )
    edges = Variable("x", np.arange(3.0), ["x"], unit="m")

    finished = write(
        [
            da00("array", t, a, b),
            enlarge_shape(da00("array", t + 1, a, Variable("b", FRAME))),
            da00("array", t + 2, a),
            *(da00("undeclared", t + i, edges, replace(a, name="signal")) for i in range(2)),
            *(da00("moving", t + i, a, replace(edges, data=edges.data + i)) for i in range(2)),
            enlarge_shape(ad00("camera", t, FRAME)),
            ad00("camera", t + 1, FRAME),
            histogram("hs00", "plain", t, FRAME.astype(np.uint32)),
        ],
        array=("da00", config),
        moving=("da00", {}),
        undeclared=("da00", {}),
        plain=("hs00", {}),
        camera=("ad00", {}),
    )

    assert [get_stream_counts(finished, f"/entry/{name}")["rejected"] for name in ("array", "camera")] == [
        1,
        1,
    ]
    with h5py.File(finished["path"]) as file:
        array = file["entry/array"]
        assert read_values(array["time"]) == [t, t + 2]
        assert read_values(array["a"]) == [[1, 2], [1, 2]]
        assert read_values(array["b"]) == [[3, 4], [2**31 - 1] * 2]
        assert read_values(array["x"]) == [0, 1.5, 3]
        assert read_attributes(array["a"]) == {"axes": "time:x", "units": "V"}
        assert read_values(file["entry/moving/x_by_row"]) == [[0, 1, 2], [1, 2, 3]]
        assert "errors" not in file["entry/plain"]
        assert read_samples(file["entry/camera"]) == [(t + 1, FRAME.tolist())]
    with snx.File(finished["path"]) as file:
        loaded = load_stream(file, "entry/undeclared")
        assert (loaded.sizes, loaded.unit) == ({"time": 2, "x": 2}, "V")
        assert (loaded.coords["x"].values.tolist(), loaded.coords["x"].unit) == ([0, 1, 2], "m")


def test_structure_edge_cases(control, topic):
    nodes = [
        {"module": "dataset", "config": {"name": "text", "value": "no dtype"}},
        {"module": "dataset", "config": {"name": "single", "values": 1.5, "type": "float32"}},
        {"type": "dataset", "name": "older", "values": [1, 2], "dataset": {"type": "uint8", "size": [2]}},
        dataset("serial", [2**64 - 1, 1]),
        group("twice", "NXsample", dataset("a", 1)) | {"attributes": {"vector": [0, 1.5, 0]}},
        group("twice", None, dataset("b", 2)),
        dataset("title", "$TITLE$"),
        link("nowhere", "/entry/absent"),
        dataset("faulty", 1, "flaot"),
        group("crowded", None, *(module("f144", topic=topic, source=source) for source in "ab")),
    ]
    start, stop = past_window()

    job_id = control.send_pl72(entry(*nodes), start_time=start, stop_time=stop)

    answ, wrdn = control.wait_for_answ(job_id), control.wait_for_wrdn(job_id)
    assert (answ.status_code, wrdn.error_encountered) == (201, False)
    with h5py.File(wrdn.file_name) as file:
        top = file["entry"]
        for named in ("$TITLE$", "/entry/absent", "children[8].config.dtype", "children[9].children[1]"):
            assert all(
                named in text
                for text in (answ.message, wrdn.message, read_values(top["nxwriter_report/data"]))
            )
        expected_values = {
            "text": "no dtype",
            "single": 1.5,
            "older": [1, 2],
            "serial": [2**64 - 1, 1],
            "twice/a": 1,
        }
        assert {name: read_values(top[name]) for name in expected_values} == expected_values
        assert (top["single"].dtype, top["older"].dtype, read_values(top["twice/b"])) == (
            np.float32,
            np.uint8,
            2,
        )
        assert read_attributes(top["twice"]) == {"vector": [0, 1.5, 0]}
        assert top["crowded"].attrs["source"] == "a"
    rejection = control.send_request(
        "start", job_id="strict", file_name="strict.nxs", nexus_structure=entry(*nodes)
    )
    assert rejection["code"] == 400
    assert "children[8].config.dtype" in rejection["message"]


def test_scippnexus_loads_what_varies_by_row(write, topic, t):
    """With 3 rows of 3 values, no dataset's axis can be told from its length."""

    def make_histograms(name, others):
        signal = Variable(name="signal", data=np.ones(3), axes=["x"], unit="counts")
        return [da00(name, t + i, signal, others(i)) for i in range(3)]

    def make_x(values):
        return Variable(name="x", data=values, axes=["x"], unit="ns")

    listed = [
        {"name": name, "axes": ["x"], "shape": [length], "data_type": "float64"}
        for name, length in (("signal", 3), ("x", 4))
    ]
    finished = write(
        [
            *make_histograms("edges", lambda i: make_x(np.arange(4.0) + i)),
            *make_histograms("centres", lambda i: make_x(np.arange(3.0) + i)),
            *make_histograms("rebinned", lambda i: make_x(np.arange(3.0 + i % 2))),
            *make_histograms("listed", lambda _: make_x(np.arange(4.0))),
            *make_histograms("scalar", lambda i: Variable(name="n", data=np.array(i), axes=[])),
            *(f144("ragged", t + i, np.ones(2 + i % 2)) for i in range(3)),
        ],
        link("linked", "/entry/edges/x"),
        **dict.fromkeys(("edges", "centres", "rebinned", "scalar"), ("da00", {})),
        listed=("da00", {"variables": listed}),
        ragged=("f144", {}),
    )

    with snx.File(finished["path"]) as file:
        assert "edges" in file["entry"][()]
        for name, last in (("edges", [2, 3, 4, 5]), ("centres", [2, 3, 4]), ("listed", [0, 1, 2, 3])):
            coordinate = load_stream(file, f"entry/{name}").coords["x_by_row"]
            assert (coordinate.dims, coordinate.values[-1].tolist()) == (("time", "dim_1"), last)
        for name, beside, values in (
            ("rebinned", "x_length", [3, 4, 3]),
            ("scalar", "n", [0, 1, 2]),
            ("ragged", "value_length", [2, 3, 2]),
        ):
            coordinate = load_stream(file, f"entry/{name}").coords[beside]
            assert (coordinate.dims, coordinate.values.tolist()) == (("time",), values)
    with h5py.File(finished["path"]) as file:
        assert file["entry/linked"] == file["entry/edges/x_by_row"]


def test_scippnexus_loads_rebinned_arrays_and_open_axes(write, t):
    def make_binned(name, i, bins):
        edges = Variable("x", np.arange(bins + 1.0), ["x"])
        return da00(name, t + i, Variable("signal", np.ones(bins), ["x"]), edges)

    listed = ("da00", {"variables": [{"name": "signal"}], "constants": [{"name": "x"}]})
    sent = [make_binned("steady", 0, 3)]
    for i, bins in enumerate([3, 5, 2]):
        sent += [make_binned("moved", i, bins), histogram("hs01", "hs", t + i, np.ones(bins))]

    finished = write(sent, link("to", "/entry/hs/edges_1"), steady=listed, moved=listed, hs=("hs01", {}))

    assert sum("began as [0 1 2 3]" in warning for warning in finished["warnings"]) == 2
    with snx.File(finished["path"]) as file, pytest.warns(UserWarning, match="Falling back"):
        top = file["entry"][()]
    assert top["steady"].sizes == {"time": 1, "x": 3}
    assert top["moved"]["x_version"].values.tolist() == [0, 1, 2]
    assert top["hs"]["data"].values.tolist() == [1, 1]
    for edges in (top["moved"]["x_versions"]["version_2"], top["hs"]["edges_1"], top["to"]):
        assert edges.values.tolist() == [0, 1, 2]
