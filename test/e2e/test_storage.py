"""The storage engine as a user sees it: live readers, file sizes, a small disk, templates and `recover`."""

import json
import subprocess
import time

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.batches import MIB
from support.clock import MS, now_ms, past_window, wait_until
from support.jobs import SHORT_INTERVALS
from support.messages import Pulse, ev44, f144
from support.nexus import assert_events, open_live, read_samples, read_values
from support.structure import entry, group, link, stream
from support.writer import BINARY, nxwriter


@pytest.mark.parametrize("compression", ["none", "deflate"])
def test_live_reader_never_sees_rows_before_their_values(
    broker, control, writers, topic, output, compression
):
    writers(**SHORT_INTERVALS)
    start_time = now_ms()
    job = control.start(entry(stream("bank", "ev44", topic, compression=compression)), start_time=start_time)
    event_count = 0
    with open_live(output / f"{job}.nxs") as live:
        event_ids = live["entry/bank/event_id"]

        def read_new_rows():
            event_ids.refresh()
            first_row = max(0, len(event_ids) - 200_000)
            assert_array_equal(event_ids[first_row:], np.arange(first_row, len(event_ids)) + 1)
            return len(event_ids) == event_count

        # Large pulses are written with direct I/O, and small ones through the page cache.
        for index, size in enumerate([100_000, 7, 30_001, 1000, 120_000] * 4):
            pixels = np.arange(event_count, event_count + size, dtype=np.int32) + 1
            broker.send(topic, ev44("bank", Pulse((start_time + index) * MS, pixels, pixels)))
            event_count += size
            control.wait(read_new_rows, "the pulse")


def test_compressed_stream_with_small_flushes_is_smaller_than_raw(broker, control, writers, topic):
    writers(data_flush_interval="20ms", time_after_stop="100ms")
    start_time, rng, pulses = now_ms(), np.random.default_rng(1), []
    job = control.start(entry(stream("bank", "ev44", topic, compression="deflate")), start_time=start_time)
    for index in range(60):
        pulses.append(Pulse((start_time + index) * MS, *rng.integers(0, 1000, (2, 4000), np.int32)))
        broker.send(topic, ev44("bank", pulses[-1]))
        time.sleep(0.025)  # the pulse period
    control.stop(job, stop_time=start_time + 60)

    finished = control.wait_for_success(job)
    with h5py.File(finished["path"]) as file:
        assert_events(file["entry/bank"], pulses)
    assert finished["size_bytes"] < 0.8 * 60 * 4000 * 8


def test_sorting_one_late_pulse_needs_at_most_2_6_times_the_file(broker, control, writers, topic, disk):
    data_bytes, (start_time, stop_time), rng = 20 * MIB, past_window(), np.random.default_rng(1)
    pulses = [Pulse.random(rng, (start_time + index) * MS, data_bytes // 8 // 40) for index in range(40)]
    broker.send(topic, *(ev44("bank", pulse) for pulse in pulses[1:] + pulses[:1]))
    filler_file = disk.directory / "ballast"
    filler_file.write_bytes(bytes(64 * MIB - int(1.7 * data_bytes)))
    writers(**disk.flags)
    job = control.start(entry(stream("bank", "ev44", topic)), start_time=start_time, stop_time=stop_time)

    if not control.wait_for_finished(job)["ok"]:
        with h5py.File(disk.directory / f"{job}.nxs") as file:
            assert len(file["entry/bank/event_time_zero"]) > 0
        with filler_file.open("r+b") as file:
            file.truncate(64 * MIB - int(2.6 * data_bytes))
    control.wait(lambda: control.list_reports("finished", job_id=job, ok=True), "the job to finish")

    with h5py.File(disk.directory / f"{job}.nxs") as file:
        assert_events(file["entry/bank"], pulses)
    assert {path.name for path in disk.directory.iterdir()} == {".nxwriter", "ballast", f"{job}.nxs"}
    assert (disk.directory / f"{job}.nxs").stat().st_size < 1.1 * data_bytes


def test_template_with_h5pys_defaults_is_used(broker, control, writers, topic, tmp_path, output):
    (tmp_path / "site").mkdir()
    mask = np.arange(5000).reshape(50, 100)
    with h5py.File(tmp_path / "site/site.hdf", "w") as file:
        file.attrs["facility"] = "Lund"
        file.create_group("entry/motor").attrs["is_calibrated"] = True
        file["entry"].attrs.update(NX_class="NXentry", names=["a", "Å"], empty=h5py.Empty("f"))
        file.create_dataset("entry/mask", data=mask, compression="gzip").attrs["units"] = "m"
        file["entry/title"] = "a title"
        file["entry/hard"], file["entry/soft"] = file["entry/mask"], h5py.SoftLink("/entry/title")
        file["entry/external"] = h5py.ExternalLink("other.h5", "/x")
    writers(hdf_template_prefix=tmp_path, **SHORT_INTERVALS)
    structure = {"children": [group("entry", None, stream("motor", "f144", topic), link("m", "mask"))]}
    start_time = now_ms()

    job = control.start(structure, instrument_name="site", start_time=start_time)
    with open_live(output / f"{job}.nxs") as live:
        assert_array_equal(live["entry/mask"], mask)
    broker.send(topic, f144("motor", start_time * MS, 1))
    control.stop(job, stop_time=start_time + 1)

    with h5py.File(control.wait_for_success(job)["path"]) as file:
        nxentry = file["entry"]
        assert read_samples(nxentry["motor"]) == [(start_time * MS, 1)]
        assert (file.attrs["facility"], list(nxentry.attrs["names"])) == ("Lund", ["a", "Å"])
        assert nxentry["motor"].attrs["is_calibrated"] is np.True_
        assert nxentry["hard"] == nxentry["mask"] == nxentry["m"]
        assert_array_equal(nxentry["mask"], mask)
        assert (nxentry["mask"].attrs["units"], read_values(nxentry["soft"])) == ("m", "a title")
        assert nxentry.get("external", getlink=True).filename == "other.h5"


def test_recover_rolls_a_killed_write_back_and_removes_its_journal(broker, topic, tmp_path, output):
    start_time, path = now_ms(), output / "run.nxs"
    broker.send(topic, *(f144("motor", (start_time + index) * MS, index) for index in range(5)))
    (structure := tmp_path / "structure.json").write_text(json.dumps(entry(stream("motor", "f144", topic))))
    flags = {
        "brokers": broker.address,
        "from": start_time,
        "to": start_time + 3_600_000,
        "checkpoint-interval": "50ms",
    }
    command = [
        BINARY,
        "write",
        structure,
        "-o",
        path,
        *(f"--{name}={value}" for name, value in flags.items()),
    ]
    with subprocess.Popen(command) as write:
        try:
            wait_until(
                lambda: any(b'"rows":5' in each.read_bytes() for each in output.glob(".*.journal")),
                "a checkpoint",
            )
        finally:
            write.kill()

    assert "last checkpoint" in nxwriter("recover", path).stdout
    with h5py.File(path) as file:
        assert read_values(file["entry/motor/value"]) == list(range(5))
    assert list(output.iterdir()) == [path]
