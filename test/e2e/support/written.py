"""Reads a finished job's file, by the name of a group in /entry."""

from collections.abc import Sequence
from typing import Any

import h5py

from support.control import Report
from support.messages import Pulse
from support.nexus import assert_events, read_samples, read_values


def read_log_samples(finished: Report, name: str) -> list[tuple[int, Any]]:
    with h5py.File(finished["path"]) as file:
        return read_samples(file["entry"][name])


def read_dataset(finished: Report, name: str, dataset: str = "value") -> Any:
    with h5py.File(finished["path"]) as file:
        return read_values(file["entry"][name][dataset])


def assert_pulses(finished: Report, name: str, pulses: Sequence[Pulse]) -> None:
    with h5py.File(finished["path"]) as file:
        assert_events(file["entry"][name], pulses)


def has_warning(report: Report, *parts: str) -> bool:
    """Whether one warning, of a finished report or a job's status, has all these parts."""
    return any(all(part in warning for part in parts) for warning in report["warnings"])
