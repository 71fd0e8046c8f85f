"""Values of very different sizes in one stream."""

import os

import h5py
import numpy as np
from numpy.testing import assert_array_equal

from support.clock import MS, past_window
from support.messages import f144, se00
from support.structure import entry, stream


def test_one_array_after_many_scalars_makes_a_small_file(broker, control, writer, topic):
    start, stop = past_window()
    scalars, array = np.random.default_rng(1).normal(size=100_000), np.arange(1000.0)
    times = start * MS + np.arange(len(scalars))
    broker.send(
        topic,
        *(
            se00("log", times[i : i + 10_000], scalars[i : i + 10_000])
            for i in range(0, len(scalars), 10_000)
        ),
        f144("log", (start + 1) * MS, array),
    )

    path = control.run_job(entry(stream("log", "f144", topic)), start, stop)["path"]

    assert os.path.getsize(path) < 10_000_000
    with h5py.File(path) as file:
        log = file["entry/log"]
        assert log["value"].shape == (100_001, 1000)
        assert_array_equal(log["value"][-1001:-1, 0], scalars[-1000:])
        assert_array_equal(log["value"][-1], array)
        assert_array_equal(log["value_length"], [1] * len(scalars) + [1000])
        assert (log["minimum_value"][()], log["maximum_value"][()]) == (scalars.min(), 999)
