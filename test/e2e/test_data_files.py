"""With max_data_file_size, events and frames go to data files, and readers see what a single file holds."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipp as sc

from support.clock import MS, now_ms, wait_until
from support.instrument import Instrument, assert_same_file
from support.jobs import SHORT_INTERVALS, start_checkpointed_job, stop_and_verify_job, wait_for_checkpoint
from support.messages import ad00
from support.nexus import open_live
from support.readers import load_with_scippnexus
from support.structure import entry, stream
from support.writer import nxwriter

MIB = 1 << 20


def list_data_files(finished):
    return [Path(data_file["path"]) for data_file in finished.get("data_files", [])]


def test_readers_get_the_contents_of_a_single_file_from_a_moved_run(broker, control, writers, output):
    writer, instrument = (
        writers(max_data_file_size="1MiB", **SHORT_INTERVALS),
        Instrument(broker, events=5000),
    )
    start, stop = instrument.tick(), instrument.tick(60)

    single = control.run_job(instrument.structure, start, stop, max_data_file_size=0)
    finished = control.run_job(instrument.structure, start, stop, file_name="raw/run.nxs")

    paths = list_data_files(finished)
    assert (list_data_files(single), len(paths) > 2) == ([], True)
    assert paths == [output / f"raw/run.data-{n + 1:06}.nxs" for n in range(len(paths))]
    for path, listed in zip(paths, finished["data_files"], strict=True):
        assert (listed["size_bytes"], listed["service_id"]) == (path.stat().st_size, writer.service_id)
        assert listed["size_bytes"] <= MIB
    assert finished["streams"] == single["streams"]
    master = shutil.move(output / "raw", output / "moved") / "run.nxs"
    assert_same_file(master, single["path"])
    for name in ("bank", "packed", "camera"):
        loaded, expected = (load_with_scippnexus(path, f"entry/{name}") for path in (master, single["path"]))
        assert sc.identical(loaded, expected), name
    verified = nxwriter("verify", master, "--brokers", broker.address)
    assert verified.returncode == 0, verified.stdout + verified.stderr


def test_live_reader_follows_the_master_across_data_files(broker, control, writers, topic, output):
    writers(**SHORT_INTERVALS)
    start = now_ms()
    job = control.start(
        entry(stream("camera", "ad00", topic)), start_time=start, file_name="run.nxs", max_data_file_size=MIB
    )

    def read_first_pixels():
        with open_live(output / "run.nxs") as file:
            return file["entry/camera/value"][:, 0, 0].tolist() if "value" in file["entry/camera"] else []

    for number in range(1, 8):
        broker.send(topic, ad00("camera", (start + number) * MS, np.full((400, 400), number, np.uint16)))
        wait_until(lambda n=number: read_first_pixels() == list(range(1, n + 1)), f"frame {number}")

    control.wait_for_job(job, lambda status: status["size_bytes"] > 7 * 400 * 400 * 2)
    control.stop(job)
    assert len(list_data_files(control.wait_for_success(job))) > 2


def test_killed_run_and_its_successor_keep_their_data_files(broker, control, writers, output):
    writer, instrument = (
        writers(max_data_file_size="1MiB", **SHORT_INTERVALS),
        Instrument(broker, events=10_000),
    )
    job = start_checkpointed_job(writer, instrument)
    writer.flags["max_data_file_size"] = None
    instrument.tick(20)
    writer.restart()
    wait_for_checkpoint(writer, job, instrument)

    successor = control.switch(job, switch_time=instrument.tick(10) + 1)
    reports = [control.wait_for_success(job), stop_and_verify_job(control, instrument, successor)]

    assert sorted(output.glob("*.data-*")) == sorted(
        path for each in reports for path in list_data_files(each)
    )
    assert all(len(list_data_files(each)) > 1 for each in reports)
    reference = control.run_job(instrument.structure, reports[0]["start_time"], reports[0]["stop_time"])
    with h5py.File(reports[0]["path"]) as file, h5py.File(reference["path"]) as expected:
        for name in ("bank/event_id", "packed/event_time_offset", "camera/value"):
            assert np.array_equal(file["entry"][name], expected["entry"][name]), name
    assert nxwriter("verify", reports[0]["path"]).returncode == 0


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"max_data_file_size": 2}, "max_data_file_size: 2 bytes is too small"),
        ({"max_data_file_size": -1}, "max_data_file_size: expected a size"),
        ({"max_data_file_size": "large"}, "max_data_file_size: expected a size"),
        ({"shards": 0}, "shards: must be >= 1"),
        ({"shards": 65}, "shards: must be <= 64"),
    ],
)
def test_invalid_value_is_refused(control, writer, keys, expected):
    answer = control.send_request("start", job_id="a", file_name="a.nxs", nexus_structure=entry(), **keys)
    assert (answer["code"], answer["message"][: len(expected)]) == (400, expected)


def test_write_takes_a_size_limit(broker, tmp_path):
    instrument = Instrument(broker, events=10_000)
    start, stop = instrument.tick(), instrument.tick(20)
    (tmp_path / "structure.json").write_text(json.dumps(instrument.structure))
    flags = ["--brokers", broker.address, "--from", start, "--to", stop, "--time-after-stop=100ms", "--json"]

    result = nxwriter(
        "write", "structure.json", *flags, "-o", "run.nxs", "--max-data-file-size=1MiB", cwd=tmp_path
    )

    finished = json.loads(result.stdout)
    instrument.assert_complete(finished | {"path": tmp_path / "run.nxs"})
    assert list_data_files(finished)[:2] == [Path("run.data-000001.nxs"), Path("run.data-000002.nxs")]
