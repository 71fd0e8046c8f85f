"""Reads and checks written files with h5py and scippnexus."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipp as sc
import scippnexus as snx
from numpy.testing import assert_array_equal

from support.messages import Pulse, flatten_pulses


def open_live(path: Path) -> h5py.File:
    """Opens a file that is still being written."""
    return h5py.File(path, "r", libver="latest", swmr=True)


def read_values(dataset: h5py.Dataset) -> Any:
    """The contents as plain Python values, with text as str."""
    values = dataset.asstr("utf-8")[()] if h5py.check_string_dtype(dataset.dtype) else dataset[()]
    return np.asarray(values).tolist()


def read_samples(log: h5py.Group) -> list[tuple[int, Any]]:
    """The (time, value) pairs of a log or of frames."""
    return list(zip(read_values(log["time"]), read_values(log["value"]), strict=True))


def assert_events(group: h5py.Group, pulses: Sequence[Pulse]) -> None:
    """The group holds exactly these pulses, in this order."""
    assert read_values(group["event_time_zero"]) == [pulse.time for pulse in pulses], group.name
    for name, expected in zip(
        ("event_index", "event_time_offset", "event_id"), flatten_pulses(pulses), strict=True
    ):
        assert_array_equal(group[name][()], expected, err_msg=f"{group.name}/{name}")


def load_stream(file: snx.File, path: str) -> sc.DataArray | sc.Variable:
    """A stream as scippnexus assembles it. Where it cannot, it only warns; here that is an error."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Failed to load")
        loaded = file[path][()]
    if isinstance(loaded, snx.nxtransformations.Transform):
        return loaded.value
    if isinstance(loaded, sc.DataGroup):  # a log beside its alarms, or in a group of another class
        return next(loaded[name] for name in ("value", "time", "event_time_zero") if name in loaded)
    return loaded
