"""Structures, schemas and output in the forms that other programs produce and expect."""

import json
import math

import chexus
import h5py
import hdf5plugin
import numpy as np
import pytest
import streaming_data_types as ess

from support.clock import MS, past_window
from support.messages import Message, Pulse, ev44, f144
from support.nexus import assert_events, read_samples, read_values
from support.structure import dataset, entry, group, link, module, stream
from support.writer import nxwriter

AXIS = {"vector": [0, 0, 1.0], "transformation_type": "translation", "depends_on": "."}


def run_json(*args, expected_code=0):
    result = nxwriter(*args, "--json")
    assert result.returncode == expected_code, result.stdout + result.stderr
    return json.loads(result.stdout)


def write_file(broker, directory, structure, start, stop, *extra_flags):
    """Runs `nxwriter write`, and returns the paths of the structure and of the file."""
    structure_path, path = directory / "structure.json", directory / "run.nxs"
    structure_path.write_text(json.dumps(structure))
    flags = "--brokers", f"PLAINTEXT://{broker.address}", "--time-after-stop", 0, "--data-flush-interval", 0
    flags += extra_flags
    assert run_json("write", structure_path, "--from", start, "--to", stop, "-o", path, *flags)["ok"]
    return structure_path, path


def test_ev43_an44_and_empty_ev44_pulses_are_written(broker, topic, tmp_path):
    start, stop = past_window()
    t = start * MS
    payloads = [
        ess.serialise_ev43("old", 1, [t, t + 1], [0, 2], [10, 20, 2**31], [1, 2, 3]),
        ess.serialise_an44("weighted", 1, [t], [0], [10, 20], [1, 2], [5, -6]),
        ess.serialise_ev44("sparse", 1, [t, t + 1, t + 2], [0, -1, 1], [10, 20], [1, 2]),
        ess.serialise_ev44("sparse", 2, [t + 3], [-1], [], []),
    ]
    broker.send(topic, *(Message(payload, t) for payload in payloads))
    modules = {"old": "ev43", "weighted": "an44", "sparse": "ev44"}

    _, path = write_file(
        broker, tmp_path, entry(*(stream(n, m, topic) for n, m in modules.items())), start, stop
    )

    with h5py.File(path) as file:
        old, weighted, sparse = (file["entry"][name] for name in modules)
        assert (read_values(old["event_index"]), read_values(old["event_time_offset"])) == (
            [0, 2],
            [10, 20, 2**31],
        )
        assert (read_values(weighted["event_id"]), read_values(weighted["event_weight"])) == ([1, 2], [5, -6])
        assert read_values(sparse["event_time_zero"]) == [t, t + 1, t + 2, t + 3]
        assert read_values(sparse["event_index"]) == [0, 1, 1, 2]


def test_second_stream_in_a_group_is_written_to_a_subgroup(broker, topic, tmp_path):
    start, stop = past_window()
    t = start * MS
    first, second = Pulse(t, [1], [2]), Pulse(t, [3, 4], [5, 6])
    broker.send(topic, f144("a", t, 1.5), f144("X:b/c", t, 2.5), ev44("d", first), ev44("e", second))
    logs = group("logs", None, *(module("f144", topic=topic, source=s) for s in ("a", "X:b/c")))
    events = group("events", None, *(module("ev44", topic=topic, source=s) for s in "de"))

    _, path = write_file(broker, tmp_path, entry(logs, events), start, stop)

    with h5py.File(path) as file:
        assert (read_samples(file["entry/logs"]), read_samples(file["entry/logs/X:b_c"])) == (
            [(t, 1.5)],
            [(t, 2.5)],
        )
        assert_events(file["entry/events"], [first])
        assert_events(file["entry/events/e"], [second])


def test_discover_names_unknown_schemas_and_escapes_terminal_controls(broker, topic):
    source, t = "a\x1b\x9b\u202eb", past_window()[0] * MS
    broker.send(topic, f144(source, t, 1.0), Message(ess.serialise_json("{}"), t))
    command = "discover", topic, "--brokers", broker.address

    for flags in (), ("--json",), ("--structure",):
        result = nxwriter(*command, *flags)
        assert not set(result.stdout + result.stderr) & set("\x1b\x9b\u202e")
        assert "cannot write: json (1 of 2 messages)" in result.stderr
    (found,) = run_json(*command)["topics"]
    assert (found["sources"][0]["name"], found["unknown_schemas"]) == (source, {"json": 1})


def test_check_finds_what_chexus_finds_in_the_file(broker, topic, tmp_path):
    def make_log(name, units, **attributes):
        node = module("f144", topic=topic, source=name, dtype="double", value_units=units)
        return group(name, "NXlog", node, **attributes)

    def make_component(name, nx_class, *children):
        return group(name, nx_class, dataset("depends_on", "."), *children)

    numbers = dataset("detector_number", [[1, 2], [3, 4]])
    valid = [
        make_component("chopper", "NXdisk_chopper", make_log("rotation_speed", "Hz")),
        make_component(
            "detector", "NXdetector", numbers, dataset("x_pixel_offset", [[0.0] * 2] * 2, units="mm")
        ),
        group("axes", "NXtransformations", dataset("z", 1.0, units="m", **AXIS), make_log("x", "mm", **AXIS)),
        group("sample", "NXsample", dataset("depends_on", "/entry/axes/x")),
    ]
    invalid = [
        group("no_class", None),
        group("misspelt_class", "NXPositioner"),
        group("deprecated_class", "NXgeometry"),
        group("group_units", "NXcollection", units="m"),
        group("no_position", "NXslit"),
        group("empty_log", "NXlog"),
        group("empty_events", "NXevent_data"),
        group("dangling", "NXsample", dataset("depends_on", "nowhere")),
        group("not_a_transformation", "NXsample", dataset("depends_on", "/entry/detector")),
        group("not_a_path", "NXsample", dataset("depends_on", 1)),
        group("mixed_axes", "NXtransformations", group("inner", "NXcollection")),
        make_log("top_dead_center", "ns"),
        make_log("streamed_rotation", "mm", **AXIS | {"transformation_type": "rotation"}),
        make_log("streamed_category", "NX_LENGTH"),
        stream("unitless_waveform", "se00", topic, dtype="double"),
        dataset("no_units", 1.5),
        dataset("lower_case", 1.5, units="hz"),
        dataset("text_units", "text", units="m"),
        dataset("image_key", [0, 1], units="m"),
        dataset("open_chain", 1.0, units="m", vector=[0, 0, 1.0], transformation_type="translation"),
        dataset("angle_as_length", 1.0, units="deg", **AXIS),
        dataset("wrong_offset_units", 1.0, units="m", offset=[0, 1.0, 0], offset_units="s", **AXIS),
        make_component("slow_chopper", "NXdisk_chopper", make_log("rotation_speed", "m")),
        make_component("duplicate_pixels", "NXdetector", dataset("detector_number", [1, 2, 1])),
        make_component(
            "ambiguous_pixels", "NXdetector", numbers, dataset("x_pixel_offset", [0.0, 1], units="m")
        ),
    ]
    typo = link("typo", "/entry/axes/x/vaule")

    structure_path, path = write_file(broker, tmp_path, entry(*valid, *invalid, typo), *past_window())

    expected = {node.get("name") or node["config"]["name"] for node in invalid}
    reader = chexus.read_hdf5(path)
    results = chexus.validate(next(reader), validators=chexus.validators.base_validators())
    violations = [violation.name for result in results.values() for violation in result.violations]
    assert {name.split("/")[2] for name in violations if name.startswith("/entry/")} == expected
    findings = run_json("check", structure_path)["findings"]
    assert {finding["nexus_path"].split("/")[2] for finding in findings} == expected | {"typo"}


def test_bare_nan_and_infinity_are_written(control, writer):
    values = [math.nan, math.inf, -math.inf]
    structure = entry(dataset("limits", values, fill=math.nan))
    start, stop = past_window()

    from_json = control.run_job(structure, start, stop)["path"]
    from_pl72 = control.wait_for_wrdn(
        control.send_pl72(structure, start_time=start, stop_time=stop)
    ).file_name

    for path in from_json, from_pl72:
        with h5py.File(path) as file:
            np.testing.assert_array_equal(file["entry/limits"], values)
            assert math.isnan(file["entry/limits"].attrs["fill"])


def test_pl72_job_fails_if_an_invalid_node_omits_a_stream(broker, control, topic, writer):
    start, stop = past_window()
    broker.send(topic, f144("kept", start * MS, 1.5), f144("lost", start * MS, 2.5))
    structure = entry(
        stream("kept", "f144", topic), group("a/b", "NXcollection", stream("lost", "f144", topic))
    )

    wrdn = control.wait_for_wrdn(control.send_pl72(structure, start_time=start, stop_time=stop))

    assert wrdn.error_encountered
    assert 'the stream of source "lost" is not written' in wrdn.message
    with h5py.File(wrdn.file_name) as file:
        assert read_samples(file["entry/kept"]) == [(start * MS, 1.5)]


def test_an44_weights_are_not_lost_in_an_ev44_stream(broker, control, topic, writer):
    start, stop = past_window()
    t = start * MS
    broker.send(topic, Message(ess.serialise_an44("bank", 1, [t], [0], [10], [1], [5]), t))

    wrdn = control.wait_for_wrdn(
        control.send_pl72(entry(stream("bank", "ev44", topic)), start_time=start, stop_time=stop)
    )

    assert wrdn.error_encountered
    assert "an44" in wrdn.message


@pytest.mark.parametrize(
    ("codec", "filter_id"), [("bslz4", hdf5plugin.BSHUF_ID), ("zstd", hdf5plugin.ZSTD_ID)]
)
def test_compression_flag_is_the_default_codec(broker, topic, tmp_path, codec, filter_id):
    start, stop = past_window()
    pulse = Pulse(start * MS, np.arange(100_000), np.arange(100_000) % 97)
    broker.send(topic, ev44("bank", pulse))
    structure = entry(stream("bank", "ev44", topic), stream("raw", "ev44", topic, "bank", compression="none"))

    _, path = write_file(broker, tmp_path, structure, start, stop, "--compression", codec)

    with h5py.File(path) as file:
        assert_events(file["entry/bank"], [pulse])
        assert filter_id in file["entry/bank/event_id"].filter_ids
        assert file["entry/bank/event_id"].id.get_storage_size() < file["entry/bank/event_id"].nbytes
        assert file["entry/raw/event_id"].filter_ids == ()
