"""A JSON command on Kafka becomes a NeXus file."""

from datetime import UTC, datetime
from pathlib import Path

import h5py
import numpy as np
import pytest
import scippnexus as snx
import streaming_data_types as ess

from support import corpus
from support.clock import MS, now_ms, past_window, sleep_until
from support.control import get_stream_counts
from support.messages import Pulse, ad00, al00, ep01, ev44, f144, tdct
from support.nexus import assert_events, open_live, read_samples, read_values
from support.structure import dataset, entry, group, link, list_streams, mdat, stream

pytestmark = pytest.mark.usefixtures("writer")


def assert_times(node, name, dtype=np.uint64):
    assert node[name].dtype == dtype
    assert node[name].attrs["units"] == "ns"
    assert node[name].attrs["start"] == "1970-01-01T00:00:00Z"


def assert_stream_group(node, nx_class, module, topic, source):
    expected = {"NX_class": nx_class, "writer_module": module, "topic": topic, "source": source}
    assert {name: node.attrs[name] for name in expected} == expected
    assert node["cue_index"].dtype == np.int64
    assert_times(node, "cue_timestamp_zero", np.int64)


def test_static_structure(control):
    start, stop = past_window()
    cube = np.arange(24).reshape(2, 3, 4).tolist()
    sample = group(
        "sample",
        "NXsample",
        dataset("name", "Ångström 試料", "string"),
        dataset("parts", ["can", "powder"], "string"),
        dataset("mass", 1.5, "double", units="g", vector=[0.0, 0.5, 1.0]),
        dataset("serial", 2**53 + 1, "int64"),
        dataset("cube", cube, "uint16"),
        revision=3,
    )
    structure = entry(sample, link("mass", "/entry/sample/mass"), mdat())

    with h5py.File(control.run_job(structure, start, stop)["path"]) as file:
        assert {"HDF5_Version", "file_name", "creator", "file_time"} <= set(file.attrs)
        node = file["entry/sample"]
        assert dict(node.attrs) == {"NX_class": "NXsample", "revision": 3}
        assert {name: read_values(child) for name, child in node.items()} == {
            "name": "Ångström 試料",
            "parts": ["can", "powder"],
            "mass": 1.5,
            "serial": 2**53 + 1,
            "cube": cube,
        }
        assert node["cube"].dtype == np.uint16
        assert node["mass"].attrs["units"] == "g"
        assert node["mass"].attrs["vector"].tolist() == [0.0, 0.5, 1.0]
        assert file["entry/mass"] == node["mass"]
        for name, ms in {"start_time": start, "end_time": stop}.items():
            second = datetime.fromtimestamp(ms // 1000, UTC)
            assert read_values(file["entry"][name]) == f"{second:%Y-%m-%dT%H:%M:%S}.{ms % 1000:03}Z"


def test_events(broker, control, topic):
    start, stop = past_window()
    t = start * MS
    pulses = [Pulse(t + 1, [10, 20], [1, 2]), Pulse(t + 2, [], []), Pulse(t + 3, [30, 40, 50], [3, 4, 5])]
    broker.send(topic, ev44("bank", *pulses[:2]), ev44("bank", pulses[2]))

    finished = control.run_job(entry(stream("bank", "ev44", topic)), start, stop)

    assert get_stream_counts(finished, "/entry/bank")["events"] == 5
    with h5py.File(finished["path"]) as file:
        bank = file["entry/bank"]
        assert_stream_group(bank, "NXevent_data", "ev44", topic, "bank")
        assert_events(bank, pulses)
        assert_times(bank, "event_time_zero")
        assert bank["event_index"].dtype == np.int64
        assert bank["event_id"].dtype == bank["event_time_offset"].dtype == np.int32
        assert bank["event_time_offset"].attrs["units"] == "ns"
    with snx.File(finished["path"]) as file:
        assert file["entry/bank"][()].bins.size().values.tolist() == [2, 0, 3]


def test_log_with_alarms_and_connection_states(broker, control, topic):
    start, stop = past_window()
    t = start * MS
    broker.send(
        topic,
        ep01("motor", t + 1, "CONNECTED"),
        f144("motor", t + 2, 1.0),
        al00("motor", t + 3, "MAJOR", "HIHI"),
        f144("motor", t + 4, 4.0),
    )

    finished = control.run_job(
        entry(stream("motor", "f144", topic, dtype="double", value_units="mm")), start, stop
    )

    with h5py.File(finished["path"]) as file:
        log = file["entry/motor"]
        assert_stream_group(log, "NXlog", "f144", topic, "motor")
        expected = {
            "time": [t + 2, t + 4],
            "value": [1.0, 4.0],
            "minimum_value": 1.0,
            "maximum_value": 4.0,
            "average_value": 2.5,
            "alarm_time": [t + 3],
            "alarm_severity": [2],
            "alarm_message": ["HIHI"],
            "connection_status_time": [t + 1],
            "connection_status": [2],
        }
        assert {name: read_values(log[name]) for name in expected} == expected
        assert log["value"].attrs["units"] == "mm"
        assert log["alarm_severity"].dtype == log["connection_status"].dtype == np.int16
        for name in ("time", "alarm_time", "connection_status_time"):
            assert_times(log, name)
    with snx.File(finished["path"]) as file:
        loaded = file["entry/motor"][()]["value"]
        assert (loaded.values.tolist(), loaded.unit) == ([1.0, 4.0], "mm")


def test_chopper_times(broker, control, topic):
    start, stop = past_window()
    times = [start * MS + i for i in range(1, 6)]
    broker.send(topic, tdct("chopper", times[:3]), tdct("chopper", times[3:]))

    with h5py.File(control.run_job(entry(stream("chopper", "tdct", topic)), start, stop)["path"]) as file:
        log = file["entry/chopper"]
        assert_stream_group(log, "NXlog", "tdct", topic, "chopper")
        assert_times(log, "time")
        assert read_values(log["time"]) == times
        assert read_values(log["cue_index"]) == [0, 3]
        assert read_values(log["cue_timestamp_zero"]) == [times[0], times[3]]


def test_camera_frames(broker, control, topic):
    start, stop = past_window()
    frames = dict(enumerate(np.arange(36, dtype=np.uint16).reshape(3, 3, 4), start * MS))
    broker.send(topic, *(ad00("camera", time, frame) for time, frame in frames.items()))

    structure = entry(stream("camera", "ad00", topic, dtype="uint16", array_size=[3, 4]))

    with h5py.File(control.run_job(structure, start, stop)["path"]) as file:
        log = file["entry/camera"]
        assert_stream_group(log, "NXlog", "ad00", topic, "camera")
        assert_times(log, "time")
        assert log["value"].dtype == np.uint16
        assert read_samples(log) == [(time, frame.tolist()) for time, frame in frames.items()]


def test_messages_are_routed_by_topic_schema_and_source(broker, control, topic):
    start, stop = past_window()
    t = start * MS
    other = broker.create_topic()
    broker.send(topic, f144("a", t, 1.0), tdct("a", [t + 1]), f144("ab", t + 2, 2.0), f144("b", t + 3, 3.0))
    broker.send(other, f144("a", t + 4, 4.0))
    structure = entry(
        stream("a", "f144", topic, dtype="double"),
        stream("a_again", "f144", topic, "a", dtype="float"),
        stream("a_times", "tdct", topic, "a"),
        stream("a_elsewhere", "f144", other, "a", dtype="double"),
        stream("b", "f144", topic, dtype="double"),
    )

    with h5py.File(control.run_job(structure, start, stop)["path"]) as file:
        assert read_samples(file["entry/a"]) == read_samples(file["entry/a_again"]) == [(t, 1.0)]
        assert read_values(file["entry/a_times/time"]) == [t + 1]
        assert read_samples(file["entry/a_elsewhere"]) == [(t + 4, 4.0)]
        assert read_samples(file["entry/b"]) == [(t + 3, 3.0)]


@pytest.mark.parametrize("ahead_ms", [-3_600_000, 0, 2000], ids=["past", "present", "future"])
def test_every_partition_is_read_from_the_start_time(broker, control, ahead_ms):
    topic = broker.create_topic(partitions=3)
    start = now_ms() + ahead_ms
    for partition in range(3):
        early = (Pulse((start - age) * MS, [1], [1]) for age in (100_000, 3000))
        broker.send(topic, *(ev44("bank", pulse) for pulse in early), partition=partition)
    expected = [Pulse((start + i) * MS, [i], [i]) for i in range(9)]

    def produce():
        sleep_until(start + len(expected))
        for i, pulse in enumerate(expected):
            broker.send(topic, ev44("bank", pulse), partition=i % 3, flush=False)
        broker.flush()

    if ahead_ms < 0:
        produce()
    job = control.start(entry(stream("bank", "ev44", topic)), start_time=start)
    if ahead_ms >= 0:
        produce()
    control.stop(job)

    with h5py.File(control.wait_for_success(job)["path"]) as file:
        assert_events(file["entry/bank"], expected)


def test_file_is_readable_during_the_run_and_closed_when_finished(broker, control, topic, output):
    job = control.start(entry(stream("motor", "f144", topic, dtype="double")), file_name="live.nxs")
    control.wait_for_job(job, lambda status: status["state"] == "writing")
    sent = []

    with open_live(output / "live.nxs") as file:
        values = file["entry/motor/value"]

        def are_values_visible():
            values.refresh()
            return read_values(values) == [value for _, value in sent]

        for value in (1.0, 2.0):
            sent.append((now_ms() * MS, value))
            broker.send(topic, f144("motor", *sent[-1]))
            control.wait(are_values_visible, f"{value} to reach a live reader")
    control.stop(job)
    finished = control.wait_for_success(job)

    assert (finished["file_name"], Path(finished["path"])) == ("live.nxs", output / "live.nxs")
    assert finished["size_bytes"] == (output / "live.nxs").stat().st_size
    with h5py.File(finished["path"]) as file:  # refused while a writer has it open
        assert read_samples(file["entry/motor"]) == sent


def test_malformed_messages_are_rejected_and_the_rest_written(broker, control, topic):
    start, stop = past_window()
    t = start * MS
    good = [Pulse(t, [1, 2], [3, 4]), Pulse(t + 9, [5], [6])]
    long = bytes(ev44("bank", Pulse(t + 1, range(1000), range(1000))))
    malformed = [
        ess.serialise_ev44("bank", 0, [t + 2], [0], [1, 2, 3], [1]),
        long[: len(long) // 2],
        b"\xff\xff\xff\x7f" + long[4:],
        long[:8],
        b"ev",
        b"",
    ]
    broker.send(topic, ev44("bank", good[0]), *malformed, ev44("bank", good[1]), kafka_ms=start)

    finished = control.run_job(entry(stream("bank", "ev44", topic)), start, stop)

    assert get_stream_counts(finished, "/entry/bank")["rejected"] >= 1
    assert any(topic in warning and "offset 1" in warning for warning in finished["warnings"])
    with h5py.File(finished["path"]) as file:
        assert_events(file["entry/bank"], good)


LOKI_TYPES = {"double": np.float64, "float": np.float32, "int": np.int32, "int32": np.int32}


def assert_declared(actual, declared, where):
    """Compares a dataset's or an attribute's contents with its JSON."""
    dtype = declared.get("dtype", declared.get("type", "string"))
    if dtype == "string":
        assert np.asarray(actual).tolist() == declared["values"], where
    else:
        expected = np.array(declared["values"], LOKI_TYPES[dtype])
        np.testing.assert_array_equal(actual, expected, err_msg=where, strict=True)


def check_static(written, node):
    """Checks all that the JSON declares at and below node, and returns the number of datasets."""
    for attribute in node.get("attributes", []):
        assert_declared(written.attrs[attribute["name"]], attribute, f"{written.name}@{attribute['name']}")
    if node.get("module") == "dataset":
        text = h5py.check_string_dtype(written.dtype)
        assert_declared(read_values(written) if text else written[()], node["config"], written.name)
        return 1
    static = (child for child in node["children"] if child.get("module", "dataset") == "dataset")
    return sum(check_static(written[child.get("config", child)["name"]], child) for child in static)


def test_loki(broker, control):
    structure = corpus.load_structure("loki-2026", broker, partitions=2)
    start, stop = past_window()
    rng = np.random.default_rng(1)
    sent = {}
    for number, (path, schema, config) in enumerate(list_streams(structure)):
        source = config["source"]
        times = [(start + 100 * i) * MS + number for i in range(20)]
        if schema == "ev44":
            sent[path] = [Pulse.random(rng, time, 500) for time in times]
            messages = [ev44(source, pulse) for pulse in sent[path]]
        elif schema == "tdct":
            sent[path] = times
            messages = [tdct(source, times[i : i + 4]) for i in range(0, len(times), 4)]
        else:
            values = rng.normal(0, 1e6, len(times)).astype(LOKI_TYPES[config["dtype"]])
            sent[path] = list(zip(times, values, strict=True))
            messages = [f144(source, *sample) for sample in sent[path]]
        for i, message in enumerate(messages):
            broker.send(config["topic"], message, partition=i % 2, flush=False)
    broker.flush()
    assert len(sent) == 65

    finished = control.run_job(structure, start, stop)

    with h5py.File(finished["path"]) as file:
        assert check_static(file, structure) == 84
        for path, schema, config in list_streams(structure):
            assert get_stream_counts(finished, path)["written"] == 20, path
            if schema == "ev44":
                assert_events(file[path], sent[path])
            elif schema == "tdct":
                assert read_values(file[path]["time"]) == sent[path], path
            else:
                assert read_samples(file[path]) == sent[path], path
                assert file[path]["value"].dtype == LOKI_TYPES[config["dtype"]], path
                assert file[path]["value"].attrs["units"] == config["value_units"], path
