"""Write vectors.json: records from ESS's Python library, and what each must decode to.

.cache/venv/bin/python schemas/testdata/make_vectors.py
"""

import base64
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import streaming_data_types as ess
from streaming_data_types.alarm_al00 import Severity
from streaming_data_types.area_detector_ad00 import Attribute
from streaming_data_types.dataarray_da00 import Variable
from streaming_data_types.epics_connection_ep01 import ConnectionInfo

# The library's f142 encoder uses names that NumPy 2 has dropped.
vars(np).update(unicode_=np.str_, string_=np.bytes_)

Vector = dict[str, Any]

SOURCE = "src"
T = 1_700_000_000_000_000_000
WHEN = datetime.fromtimestamp(T // 10**9, UTC)
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
NUMBERS = [*INTEGERS, "float32", "float64"]


def field(name: str, values: Any, dtype: str, shape: tuple[int, ...] = (), about: str = "") -> str:
    """Describe a field as the Go tests do."""
    words = [
        json.dumps(v) if dtype == "string" else f"{v:g}" if "float" in dtype else str(v)
        for v in np.ravel(values)
    ]
    return " ".join([f"{name} {dtype}[{' '.join(map(str, shape))}]", *words]) + about


def vector(schema: str, record: bytes, times: list[int], *lines: str) -> Vector:
    expected = [f"times [{' '.join(map(str, times))}]", *lines]
    return {"schema": schema, "record": base64.b64encode(record).decode(), "expected": expected}


def extremes(dtype: str) -> np.ndarray:
    if dtype in INTEGERS:
        return np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    return np.array([-0.5, 1, 1024.25], dtype)


def events() -> Iterator[Vector]:
    flights, pixels = [10, 20, 30], [7, 8, 9]
    offsets = field("event_time_offset", flights, "int32")
    record = ess.serialise_ev44(SOURCE, 1, [T, T + 1, T + 2], [0, 2, 2], flights, pixels)
    yield vector(
        "ev44",
        record,
        [T, T + 1, T + 2],
        "id 1",
        "starts [0 2 2 3]",
        offsets,
        field("event_id", pixels, "int32"),
    )
    yield vector(
        "ev44", ess.serialise_ev44(SOURCE, 1, [T], [0], flights, []), [T], "id 1", "starts [0 3]", offsets
    )
    record = ess.serialise_ev44(SOURCE, 1, [T], [0], [], [])
    yield vector("ev44", record, [T], "id 1", "starts [0 0]", field("event_time_offset", [], "int32"))
    isis = {"period_number": 1, "run_state": 1, "proton_charge": 0.5}
    fields = field("event_time_offset", flights, "uint32"), field("event_id", pixels, "uint32")
    yield vector(
        "ev42", ess.serialise_ev42(SOURCE, 1, T, flights, pixels, isis), [T], "id 1", "starts [0 3]", *fields
    )
    record = ess.serialise_ev43(SOURCE, 1, [T, T + 1], [0, 2], flights, pixels)
    yield vector("ev43", record, [T, T + 1], "id 1", "starts [0 2 3]", *fields)
    record = ess.serialise_an44(SOURCE, 1, [T], [0], flights, pixels, [1, -2, 3])
    fields = field("event_id", pixels, "int32"), field("event_weight", [1, -2, 3], "int16")
    yield vector("an44", record, [T], "id 1", "starts [0 3]", offsets, *fields)


def logs() -> Iterator[Vector]:
    for dtype in NUMBERS:
        values = extremes(dtype)
        array = field("value", values, dtype, (3,))
        yield vector("f144", ess.serialise_f144(SOURCE, values[2], T), [T], field("value", values[2], dtype))
        yield vector("f144", ess.serialise_f144(SOURCE, values, T), [T], array)
        yield vector("f142", ess.serialise_f142(values, SOURCE, T), [T], array)
    yield vector(
        "f144", ess.serialise_f144(SOURCE, np.array([]), T), [T], field("value", [], "float64", (0,))
    )
    yield vector("f142", ess.serialise_f142(2.5, SOURCE, T), [T], field("value", 2.5, "float64", (1,)))


def states() -> Iterator[Vector]:
    for status, name, severity, renumbered in [(3, "HIHI", 1, 2), (0, "NO_ALARM", 2, 0), (1, "READ", 4, 3)]:
        fields = field("alarm_status", name, "string"), field("alarm_severity", renumbered, "int16")
        yield vector("f142_alarms", ess.serialise_f142(2.5, SOURCE, T, status, severity), [T], *fields)
    yield vector("f142_alarms", ess.serialise_f142(2.5, SOURCE, T), [])
    yield vector("f142_alarms", ess.serialise_f142(2.5, SOURCE, T, 22, 4), [])
    for sent, stored in [("long " * 50, "long " * 50), ("", "NO ALARM MESSAGE")]:
        fields = field("alarm_severity", 2, "int16"), field("alarm_message", stored, "string")
        yield vector("al00", ess.serialise_al00(SOURCE, T, Severity.MAJOR, sent), [T], *fields)
    record = ess.serialise_ep01(T, ConnectionInfo.DISCONNECTED, SOURCE, "forwarder")
    yield vector("ep01", record, [T], field("connection_status", 3, "int16"))
    yield vector("ep00", ess.serialise_ep00(T, 2, SOURCE), [T], field("connection_status", 2, "int16"))


def cache_entries() -> Iterator[Vector]:
    seconds, times = T // 10**9 + 0.25, [T + 250_000_000]
    for value, dtype in [(-2.5, "float64"), (2**53 + 1, "int64"), ("(1, 'mm')", "string")]:
        yield vector(
            "ns10", ess.serialise_ns10(SOURCE, str(value), seconds), times, field("value", value, dtype)
        )
    yield vector("ns10", ess.serialise_ns10(SOURCE, "", seconds, expired=True), [])


def waveforms() -> Iterator[Vector]:
    for dtype in NUMBERS:
        values = extremes(dtype)
        value, times = field("value", values, dtype), [T, T + 3, T + 5]
        yield vector("se00", ess.serialise_se00(SOURCE, 0, T, 2.6, 1, values), times, value)
        if dtype in INTEGERS:
            yield vector("senv", ess.serialise_senv(SOURCE, 0, WHEN, 2.6, 1, values), times, value)
    values, times = np.array([5, 5], "uint16"), [T + 9, T + 4]
    value = field("value", values, "uint16")
    yield vector("se00", ess.serialise_se00(SOURCE, 0, T, 0, 1, values), [T, T], "shared time", value)
    yield vector("se00", ess.serialise_se00(SOURCE, 0, T, 1, 1, values, value_timestamps=times), times, value)
    yield vector(
        "senv", ess.serialise_senv(SOURCE, 0, WHEN, 1, 1, values, value_timestamps=times), times, value
    )
    yield vector("tdct", ess.serialise_tdct(SOURCE, times, 1), times)


def arrays() -> Iterator[Vector]:
    for dtype in NUMBERS:
        frame = np.arange(6, dtype=dtype).reshape(2, 3)
        yield vector(
            "ad00", ess.serialise_ad00(SOURCE, 1, T, frame), [T], "id 1", field("value", frame, dtype, (2, 3))
        )
    yield vector(
        "ad00", ess.serialise_ad00(SOURCE, 1, T, "hi"), [T], "id 1", field("value", [104, 105], "int8", (2,))
    )
    yield vector(
        "ADAr",
        ess.serialise_ADAr(SOURCE, 1, WHEN, frame),
        [T],
        "id 1",
        field("value", frame, "float64", (2, 3)),
    )
    attributes = [
        Attribute("Exposure", "seconds", "camera", 0.25),
        Attribute("Mode", "", "", "dark"),
        Attribute("ROI", "", "", np.array([3, 4], "int16")),
    ]
    yield vector(
        "ad00",
        ess.serialise_ad00(SOURCE, 41, T, frame, attributes),
        [T],
        "id 41",
        field("value", frame, "float64", (2, 3)),
        field("@Exposure", 0.25, "float64", (), " label=seconds source=camera"),
        field("@Mode", "dark", "string"),
        field("@ROI", [3, 4], "int16", (2,)),
    )
    variables = [Variable(dtype, extremes(dtype)) for dtype in NUMBERS]
    fields = [field(dtype, extremes(dtype), dtype, (3,)) for dtype in NUMBERS]
    yield vector("da00", ess.serialise_da00(SOURCE, T, variables), [T], *fields)
    signal = Variable("signal", frame, ["y", "x"], unit="counts", label="Signal", source="monitor")
    yield vector(
        "da00",
        ess.serialise_da00(
            SOURCE, T, [signal, Variable("note", "text"), Variable("gain", 1.5), Variable("n", 7)]
        ),
        [T],
        field("signal", frame, "float64", (2, 3), " unit=counts label=Signal source=monitor axes=y,x"),
        field("note", "text", "string"),
        field("gain", 1.5, "float64"),
        field("n", 7, "int64"),
    )


def histograms() -> Iterator[Vector]:
    for schema, serialise, sign in [("hs00", ess.serialise_hs00, "u"), ("hs01", ess.serialise_hs01, "")]:
        for dtype in [f"{sign}int32", f"{sign}int64", "float32", "float64"]:
            data, edges = extremes(dtype), np.arange(4, dtype=dtype)
            axis = {"length": 3, "unit": "us", "label": "tof", "bin_boundaries": edges}
            histogram = {
                "source": SOURCE,
                "timestamp": T,
                "current_shape": [3],
                "dim_metadata": [axis],
                "data": data,
            }
            lines = [
                field("histograms", data, dtype, (3,)),
                "block at [0] of [3]",
                field("edges", edges, dtype, (4,), " unit=us label=tof"),
            ]
            yield vector(schema, serialise(histogram), [T], *lines)
        lines[1:1] = field("errors", data, dtype, (3,)), field("info", "done", "string")
        yield vector(schema, serialise(histogram | {"errors": data, "info": "done"}), [T], *lines)


def main() -> None:
    groups = events(), logs(), states(), cache_entries(), waveforms(), arrays(), histograms()
    lines = ",\n".join(json.dumps(v) for group in groups for v in group)
    Path(__file__).with_name("vectors.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    main()
