"""Data messages, encoded by ESS's library so that they are independent of the Go decoders. Times are ns."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import streaming_data_types as ess
from numpy.typing import ArrayLike
from streaming_data_types.alarm_al00 import Severity
from streaming_data_types.dataarray_da00 import Variable
from streaming_data_types.epics_connection_ep01 import ConnectionInfo

from support.clock import MS

# The library's f142 encoder uses names that NumPy 2 has dropped.
vars(np).update(unicode_=np.str_, string_=np.bytes_)


@dataclass(frozen=True)
class Message:
    """A flatbuffer of any schema, and the time of its newest sample."""

    payload: bytes
    time_ns: int

    @property
    def time_ms(self) -> int:
        return int(self.time_ns) // MS

    def __bytes__(self) -> bytes:
        return bytes(self.payload)


def f144(source: str, time: int, value: Any) -> Message:
    return Message(ess.serialise_f144(source, value, time), time)


def al00(source: str, time: int, severity: str, text: str) -> Message:
    return Message(ess.serialise_al00(source, time, Severity[severity], text), time)


def ep01(source: str, time: int, status: str) -> Message:
    return Message(ess.serialise_ep01(time, ConnectionInfo[status], source), time)


def tdct(source: str, times: Sequence[int]) -> Message:
    return Message(ess.serialise_tdct(source, np.array(times, np.uint64)), max(times))


def ad00(source: str, time: int, frame: np.ndarray) -> Message:
    return Message(ess.serialise_ad00(source, 0, time, frame), time)


def se00(source: str, times: Sequence[int], values: np.ndarray) -> Message:
    payload = ess.serialise_se00(source, 0, times[0], 0, 0, values, value_timestamps=np.array(times))
    return Message(payload, max(times))


def da00(source: str, time: int, *variables: Variable) -> Message:
    return Message(ess.serialise_da00(source, time, list(variables)), time)


def f142(
    source: str, time: int, value: Any, status: int | None = None, severity: int | None = None
) -> Message:
    return Message(ess.serialise_f142(value, source, time, status, severity), time)


def senv(source: str, times: Sequence[int], values: np.ndarray) -> Message:
    payload = ess.serialise_senv(
        source, 0, _to_datetime(times[0]), 0, 0, values, value_timestamps=np.array(times)
    )
    return Message(payload, max(times))


def adar(source: str, time: int, frame: np.ndarray) -> Message:
    """The library keeps the time exact only if it is a whole second."""
    return Message(ess.serialise_ADAr(source, 0, _to_datetime(time), frame), time)


def histogram(schema: str, source: str, time: int, counts: np.ndarray, **fields: Any) -> Message:
    """An hs00 or hs01 whose bins are 1 mm wide. Fields are errors and info."""
    axes = [{"length": n, "unit": "mm", "bin_boundaries": np.arange(n + 1.0)} for n in counts.shape]
    base_fields = {"source": source, "timestamp": time, "current_shape": counts.shape, "dim_metadata": axes}
    return Message(ess.SERIALISERS[schema](base_fields | {"data": counts} | fields), time)


def arrow(source: str, time: int, /, **columns: float | None) -> Message:
    """One row, timed by the column "t"."""
    arrays = {name: pa.array([value], pa.float64()) for name, value in columns.items()}
    table = pa.table({"t": pa.array([time], pa.timestamp("ns")), **arrays}, metadata={"source": source})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return Message(sink.getvalue().to_pybytes(), time)


def _to_datetime(time: int) -> datetime:
    return datetime.fromtimestamp(time / 1e9, UTC)


@dataclass(frozen=True)
class Pulse:
    time: int
    offsets: ArrayLike
    pixels: ArrayLike

    @classmethod
    def random(cls, rng: np.random.Generator, time: int, events: int) -> Pulse:
        return cls(time, *rng.integers(1, 70_000_000, (2, events), np.int32))


def ev44(source: str, *pulses: Pulse) -> Message:
    times = [pulse.time for pulse in pulses]
    payload = ess.serialise_ev44(source, 0, times, *flatten_pulses(pulses))
    return Message(payload, max(times))


def ev42(source: str, pulse: Pulse) -> Message:
    return Message(ess.serialise_ev42(source, 0, pulse.time, *flatten_pulses([pulse])[1:]), pulse.time)


def flatten_pulses(pulses: Sequence[Pulse]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pulse's first index, then all offsets and all pixels."""
    offsets = [np.asarray(pulse.offsets, np.int32) for pulse in pulses]
    pixels = [np.asarray(pulse.pixels, np.int32) for pulse in pulses]
    empty = np.empty(0, np.int32)
    index = np.cumsum([0, *map(len, offsets)])[:-1]
    return index, np.concatenate([empty, *offsets]), np.concatenate([empty, *pixels])
