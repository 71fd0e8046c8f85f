"""A simulated run on each real instrument's structure keeps everything, and NeXus readers accept the file."""

import json
import posixpath
import re
from dataclasses import dataclass

import chexus
import h5py
import numpy as np
import pytest
import scippnexus as snx
from numpy.testing import assert_array_equal
from streaming_data_types.dataarray_da00 import Variable

from support import corpus, messages
from support.clock import MS, past_window
from support.messages import Pulse
from support.nexus import load_stream, read_values
from support.readers import assert_default_plot, assert_readers_load
from support.structure import list_streams, walk

# The datasets, streams and dangling links that each one declares.
STRUCTURES = {
    "ymir-2020-command": (11, 14, 0),
    "ymir-2022-basic": (6, 26, 0),
    "ymir-2022-tomography": (15, 8, 3),
    "ymir-2024-camera": (30, 22, 1),
    "ymir-2024-detectors": (45, 22, 1),
    "bifrost-2024": (1454, 32, 0),
    "bifrost-2026-mcstas": (2457, 50, 120),
    "loki-2026": (84, 65, 0),
    "estia-2023": (2, 0, 0),
    "sans2d-2019-command": (18, 2, 0),
    "sans2d-2019-minimal": (1, 1, 0),
    "sans2d-2023": (18, 1, 0),
    "dream-2021": (4, 4, 0),
    "generic-2019-command": (15, 1, 0),
    "maps-2023": (97, 0, 0),
    "nido-2023": (8, 5, 2),
    "nido-2024-detector-test": (8, 3, 0),
    "odin-2024": (6, 18, 0),
    "tbl-2026": (90, 77, 0),
}
SPELLINGS = {"double": "float64", "float": "float32", "int": "int32", "long": "int64"}
SAMPLES = 4
KNOWN_WARNINGS = "placeholder|no offset_units|a geometry group cannot hold"


@dataclass
class Declared:
    """A group or dataset as the structure has it, in either dialect."""

    attributes: dict
    values: object = None
    dtype: str | None = None


def get_type(node):
    name = node.get("type", node.get("dtype"))
    return SPELLINGS.get(name, name)


def get_attributes(node):
    raw_attributes = node.get("attributes") or []
    if isinstance(raw_attributes, dict):
        return {name: Declared({}, values) for name, values in raw_attributes.items()}
    return {a["name"]: Declared({}, a["values"], get_type(a)) for a in raw_attributes}


def list_declarations(structure):
    """The groups and datasets by path."""
    found = {}
    for path, node in walk(structure):
        if node.get("type") == "group":
            found.setdefault(path, Declared({})).attributes.update(get_attributes(node))
        elif "dataset" in (node.get("module"), node.get("type")):
            config = node.get("config", node)
            dtype = get_type(node.get("config") or node.get("dataset", {}))
            found[f"{path}/{config['name']}"] = Declared(get_attributes(node), config["values"], dtype)
    return found


def assert_equals_declared(actual, declared, location):
    actual, expected = np.asarray(actual), np.asarray(declared.values)
    if declared.dtype == "string" and location.endswith(("@vector", "@offset")):
        expected = expected.astype(np.float64)
        assert actual.dtype == np.float64, location
        expected = np.zeros(3) if expected.tolist() == 0 else expected
    elif declared.dtype not in (None, "string"):
        expected = expected.astype(actual.dtype)
        older_scalar = declared.dtype == "float32" and expected.shape == ()
        assert actual.dtype == declared.dtype or older_scalar, location
    assert actual.ravel().tolist() == expected.ravel().tolist(), location
    assert np.squeeze(actual).shape == np.squeeze(expected).shape, location


def assert_static(file, declared):
    for path, node in declared.items():
        written = file[path]
        if node.values is not None:
            assert_equals_declared(
                read_values(written) if h5py.check_string_dtype(written.dtype) else written[()], node, path
            )
        for name, attribute in node.attributes.items():
            assert_equals_declared(written.attrs[name], attribute, f"{path}@{name}")


def simulate_stream(schema, config, times, pixels):
    """The messages of one stream, and the datasets that they should become."""
    source, values = config["source"], np.arange(1, SAMPLES + 1)
    match schema:
        case "ev44" | "ev42":
            pulses = [Pulse(time, [10, 20], pixels) for time in times]
            expected = {"event_time_zero": times, "event_time_offset": [10, 20] * SAMPLES}
            expected |= {"event_id": pixels * SAMPLES} if pixels else {}
            return [getattr(messages, schema)(source, pulse) for pulse in pulses], expected
        case "tdct":
            return [messages.tdct(source, times)], {"time": times}
        case "se00" | "senv":
            return [getattr(messages, schema)(source, times, values)], {"time": times, "value": values}
        case "da00":
            rows = {v["name"]: [np.full(v["shape"], n) for n in values] for v in config["variables"]}
            sent = [
                messages.da00(source, time, *(Variable(name, data[i]) for name, data in rows.items()))
                for i, time in enumerate(times)
            ]
            return sent, {"time": times} | rows
        case "ad00" | "ADAr":
            shape = config["array_size"] if isinstance(config["array_size"], list) else (3, 2)
            values = [np.full(shape, n, np.uint8) for n in values]
    sent = [getattr(messages, schema.lower())(source, *sample) for sample in zip(times, values, strict=True)]
    return sent, {"time": times, "value": values}


def select_pixels(path, declared):
    """Two of the detector's pixels, or none for a monitor."""
    parent = posixpath.dirname(path)
    if numbers := declared.get(f"{parent}/detector_number"):
        return np.ravel(numbers.values)[[0, -1]].tolist()
    nx_class = declared[parent].attributes.get("NX_class")
    return [] if nx_class and nx_class.values == "NXmonitor" else [1, 2]


def get_units(node):
    config, attribute = node.get("config") or node["stream"], get_attributes(node).get("units")
    return config.get("value_units") or config.get("unit") or (attribute and attribute.values)


def run_chexus(root):
    results = chexus.validate(root, chexus.validators.base_validators())
    return {(r.validator.name, violation.name) for r in results.values() for violation in r.violations}


def assert_no_new_findings(path, structure, declared):
    """What chexus finds must be about a declared node, which is known to be as declared, or its units."""
    reader = chexus.read_hdf5(path)
    found = run_chexus(next(reader))
    logs = {at: node for at, node in walk(structure) if "topic" in node.get("config", node.get("stream", {}))}
    with h5py.File(path) as file:  # a finding at a link is one about its target
        found = {(check, file[at].attrs.get("target", at)) for check, at in found}
    for check, at in found:
        parent = posixpath.dirname(at)
        if at in logs:  # a group that we complete
            chopper = (
                logs[at].get("module") == "tdct" or logs[at].get("stream", {}).get("writer_module") == "tdct"
            )
            assert not check.startswith(("NX_class_attr", "event_")), (check, at)
            assert check != "NXlog_has_value" or chopper, (check, at)
            assert check != "group_has_units" or "units" in declared[at].attributes or "stream" in logs[at], (
                at
            )
        elif at not in declared:
            assert parent in logs, (check, at)
            units = get_units(logs[parent])
            about_units = (
                ("dataset_units_check", "units_invalid") if units else ("float_dataset_units_missing",)
            )
            assert check in about_units and at.endswith("value"), (check, at)


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.large_messages
def test_full_run(broker, control, writer, name):
    structure = corpus.load_structure(name, broker)
    declared, (start, stop) = list_declarations(structure), past_window()
    times = [(start // 1000 + 1 + i) * 1000 * MS for i in range(SAMPLES)]
    expected, sources = {}, {}
    for path, schema, config in list_streams(structure):
        key = config["topic"], config["source"], schema
        if key not in sources:
            sent, sources[key] = simulate_stream(schema, config, times, select_pixels(path, declared))
            if schema in ("f144", "se00", "tdct"):
                sent += [
                    messages.ep01(key[1], times[0], "CONNECTED"),
                    messages.al00(key[1], times[0], "OK", ""),
                ]
            broker.send(key[0], *sent, flush=False)
        if (nx_class := declared[path].attributes.get("NX_class")) and nx_class.values.endswith("_geometry"):
            path += "/" + config["source"]
        expected[path] = sources[key]
    broker.flush()

    job_id = control.send_pl72(structure, start_time=start, stop_time=stop)

    answer, wrdn = control.wait_for_answer(job_id=job_id), control.wait_for_wrdn(job_id)
    assert answer["ok"], answer["message"]
    assert not wrdn.error_encountered, wrdn.message
    datasets = sum(node.values is not None for node in declared.values())
    dangling = [warning for warning in answer["warnings"] if "link" in warning]
    assert (datasets, len(expected), len(dangling)) == STRUCTURES[name]
    assert [w for w in answer["warnings"] if w not in dangling and not re.search(KNOWN_WARNINGS, w)] == []
    with h5py.File(wrdn.file_name) as file:
        assert_static(file, declared)
        for path, columns in expected.items():
            for column, values in columns.items():
                assert_array_equal(file[path][column][()].ravel(), np.ravel(values), f"{path}/{column}")
        for path, node in walk(structure):
            if (
                "value" in expected.get(path, ())
                and node.get("type") != "group"
                and (units := get_units(node))
            ):
                assert file[path]["value"].attrs["units"] == units, path
        (note,) = (entry["nxwriter_report"] for entry in (file, *file.values()) if "nxwriter_report" in entry)
        assert set(answer["warnings"]) <= set(json.loads(read_values(note["data"]))["warnings"])
    with snx.File(wrdn.file_name) as file:
        for path in expected:
            assert load_stream(file, path).shape[0] == SAMPLES, path
    assert_no_new_findings(wrdn.file_name, structure, declared)
    assert_readers_load(wrdn.file_name)
    if expected:
        assert_default_plot(wrdn.file_name)
