"""nxwriter verify finds damaged and missing data, by checksums and by comparison with Kafka."""

import json
import os
import pty
import tarfile
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from streaming_data_types.dataarray_da00 import Variable

from support import messages as m
from support.clock import MS, past_window
from support.structure import dataset, entry, group, link, mdat, stream
from support.writer import nxwriter


def verify(path, *args):
    result = nxwriter("verify", "--json", path, *args)
    assert result.returncode in (0, 4), result.stderr
    found = json.loads(result.stdout)
    assert found["ok"] == (result.returncode == 0)
    return found


def list_problems(result):
    return sorted(
        (problem["kind"], problem.get("dataset", Path(problem["file"]).name))
        for problem in result["problems"]
    )


def create_samples(time, i, frame_shape):
    """One message for each stream. Some values make their datasets change type or shape."""
    frame = np.random.default_rng(i).integers(1, 100, frame_shape, np.uint16)
    pulse = m.Pulse(time, [i + 1, 7], [i + 1, 9])
    counts = np.arange(6, dtype=np.uint64).reshape(2, 3) + i
    return [
        m.f144("motor", time, 0.1 + i),
        m.al00("motor", time, "MINOR", f"alarm {i}"),
        m.f144("widened", time, [1, 2.5, np.array([3.0, 4.0]), 5][i]),
        m.f142("mixed", time, [1.0, "open", 2.0, 3.0][i]),
        m.se00("wave", [time, time + 1], np.array([i, 5], np.int16)),
        m.tdct("chopper", [time, time + 1]),
        m.ev44("bank", pulse, m.Pulse(time + 1, [], [])),
        m.ev42("old_bank", pulse),
        *(m.ad00(name, time, frame) for name in ("camera", "deflate", "bslz4", "zstd")),
        m.da00(
            "array",
            time,
            Variable("signal", np.array([i, 1.5]), ["x"]),
            Variable("extra", np.array([i, 2, 3]), ["y"]),
        ),
        m.histogram("hs00", "histogram", time, counts),
        m.ad00("reversed", time, frame[:2, :3].copy()),
        m.ad00("encoded", time, encode_bslz4(frame)),
        m.arrow("table", time, a=float(i), b=2.0),
    ]


def encode_bslz4(frame):
    with h5py.File("detector", "w", driver="core", backing_store=False) as file:
        frames = file.create_dataset("frame", data=frame, chunks=frame.shape, **hdf5plugin.Bitshuffle())
        return np.frombuffer(frames.id.read_direct_chunk((0, 0))[1], np.uint8)


class Run:
    """A file of every layout, written by `nxwriter write`."""

    def __init__(self, broker, directory, *args, frame_shape=(64, 64)):
        self.broker, self.topic, self.path = broker, broker.create_topic(), directory / "run.nxs"
        self.start, self.stop = past_window()
        self.brokers = ("--brokers", broker.address)
        topic = self.topic
        structure = entry(
            dataset("title", "a title"),
            dataset("offsets", list(range(1, 1001)), "int64"),
            stream("motor", "f144", topic, dtype="float"),
            stream("widened", "f144", topic, dtype="int32"),
            stream("mixed", "f142", topic),
            stream("silent", "auto", topic),
            stream("wave", "se00", topic),
            stream("chopper", "tdct", topic),
            stream("bank", "ev44", topic),
            stream("old_bank", "auto", topic),
            stream("camera", "ad00", topic),
            *(stream(name, "ad00", topic, compression=name) for name in ("deflate", "bslz4", "zstd")),
            stream("encoded", "ad00", topic, dtype="uint16", array_size=frame_shape, frame_encoding="bslz4"),
            stream("reversed", "ad00", topic, dtype="uint16", array_size=[3, 2]),
            stream("array", "da00", topic),
            stream("histogram", "hs00", topic),
            stream("table", "arrow", topic, time_column="t"),
            link("a_link", "/entry/camera/value"),
            mdat(),
        )
        broker.send(topic, m.f144("motor", (self.start - 5) * MS, -1.0))
        for i in (0, 1, 2, 3, 3):
            broker.send(topic, *create_samples((self.start + i) * MS, i, frame_shape))
        broker.send(topic, m.f144("motor", self.stop * MS + 1, 99.0))
        (directory / "run.json").write_text(json.dumps(structure))
        window = ("--from", self.start, "--to", self.stop, "--time-after-stop=100ms")
        result = nxwriter(
            "write", directory / "run.json", "-o", self.path, "--json", *self.brokers, *window, *args
        )
        assert result.returncode == 0, result.stdout + result.stderr
        self.finished = json.loads(result.stdout)
        self.path.chmod(0o644)


@pytest.fixture
def run(broker, tmp_path):
    return Run(broker, tmp_path)


def zero_bytes(path, offset, count):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(bytes(count))


def edit_report(file, edit):
    note = file["entry/nxwriter_report"]
    report = json.loads(note["data"][()])
    edit(report)
    del note["data"]
    note["data"] = json.dumps(report)


def test_healthy_file_of_every_layout_passes(run, tmp_path):
    before = sorted(tmp_path.iterdir())
    result = verify("run.nxs", "--hdf-output-prefix", tmp_path, *run.brokers)

    assert (result["problems"], result["unchecked"], sorted(tmp_path.iterdir())) == ([], [], before)
    assert result["checksums"] == len(run.finished["checksums"])
    assert result["kafka_samples"] >= sum(stream["written"] for stream in run.finished["streams"])
    controller, terminal = pty.openpty()
    shown = nxwriter(
        "verify", run.path, capture_output=False, stdout=terminal, stderr=terminal, env={"TERM": "xterm"}
    )
    output = os.read(controller, 1 << 16).decode()
    os.close(terminal)
    os.close(controller)
    assert (shown.returncode, "%  reading" in output, f"{run.path}: verified" in output) == (0, True, True)


def test_each_damaged_dataset_is_named(run):
    names = ["bank/event_id", "bslz4/value", "camera/value", "deflate/value", "motor/time", "zstd/value"]
    with h5py.File(run.path) as file:
        offsets = [file["entry"][name].id.get_chunk_info(0).byte_offset for name in names]
        offsets.append(file["entry/offsets"].id.get_offset())
    for offset in offsets:
        zero_bytes(run.path, offset, 16)
    run.path.write_bytes(run.path.read_bytes().replace(b"a title", b"a tithe"))

    expected = sorted(("damaged", f"/entry/{name}") for name in [*names, "offsets", "title"])
    assert list_problems(verify(run.path)) == expected
    assert f"DAMAGED {run.path} /entry/camera/value: its CRC-32C" in nxwriter("verify", run.path).stdout

    os.truncate(run.path, run.path.stat().st_size // 2)
    assert not verify(run.path)["ok"]
    assert nxwriter("verify", run.path.with_name("absent.nxs")).returncode == 1


def test_kafka_shows_samples_that_were_wrong_before_their_checksums(run):
    altered = {
        "motor/value": 2,
        "motor/alarm_severity": 1,
        "widened/value": (2, 1),
        "wave/value": 3,
        "bank/event_time_offset": 5,
        "old_bank/event_id": 0,
        "camera/value": (1, 63, 63),
        "encoded/value": (0, 1, 1),
        "nxwriter_variables/array/extra": (0, 0),
        "array/signal": (3, 1),
        "histogram/histograms": (2, 1, 2),
        "table/b/value": 0,
    }
    with h5py.File(run.path, "r+") as file:
        for name, index in altered.items():
            file["entry"][name][index] += 1
        file["entry/chopper/time"][-1] += 1
        edit_report(file, lambda report: report.pop("checksums"))
    assert verify(run.path)["ok"]
    run.broker.send(run.topic, m.ad00("zstd", (run.start + 9) * MS, np.ones((64, 64), np.uint16)))

    result = verify(run.path, *run.brokers)

    expected = [*altered, "chopper/time", "chopper/time", "zstd/time"]
    assert list_problems(result) == sorted(("differs", f"/entry/{name}") for name in expected)


def test_what_kafka_no_longer_has_is_named(run):
    run.broker.delete_records(run.topic, before=20)
    result = verify(run.path, *run.brokers)
    assert (result["ok"], result["kafka_samples"] > 0) == (True, True)
    assert result["unchecked"] == [f'topic "{run.topic}" partition 0: Kafka no longer has offsets 0 to 19']

    run.broker.recreate_topic(run.topic)
    result = verify(run.path, *run.brokers)
    assert (result["ok"], result["kafka_samples"], "a later topic" in result["unchecked"][0]) == (
        True,
        0,
        True,
    )


def test_data_files_are_verified(broker, tmp_path):
    run = Run(broker, tmp_path, "--max-data-file-size=1MiB", frame_shape=(256, 512))
    (directory := tmp_path / "moved").mkdir()
    for path in tmp_path.glob("run*.nxs"):
        path.rename(directory / path.name).chmod(0o644)
    master = directory / "run.nxs"
    data_files = [directory / Path(file["path"]).name for file in run.finished["data_files"]]
    result = verify(master, *run.brokers)
    assert (result["problems"], result["unchecked"], result["files"]) == ([], [], 1 + len(data_files))

    missing, truncated, damaged = data_files[:3]
    missing.unlink()
    os.truncate(truncated, truncated.stat().st_size - 1)
    dataset_path = min(run.finished["data_files"][2]["checksums"])
    with h5py.File(damaged) as file:
        offset = file[dataset_path].id.get_chunk_info(0).byte_offset
    zero_bytes(damaged, offset, 16)

    problems = {Path(problem["file"]): problem for problem in reversed(verify(master)["problems"])}
    assert problems.keys() == {missing, truncated, damaged}
    assert (problems[missing]["kind"], "rows of /entry/" in problems[missing]["message"]) == ("missing", True)
    assert ("truncated" in problems[truncated]["message"], problems[damaged]["dataset"]) == (
        True,
        dataset_path,
    )
    inspected = nxwriter("inspect", master)
    assert (inspected.returncode, f"MISSING data file {missing}" in inspected.stdout) == (4, True)
    assert "complete" not in inspected.stdout


def test_checksums_that_exceed_the_status_topic_are_in_the_file(broker, control, writer, topic):
    limit = ConfigEntry("max.message.bytes", "4000", incremental_operation=AlterConfigOpType.SET)
    status_topic = ConfigResource(
        ConfigResource.Type.TOPIC, control.status_topic, incremental_configs=[limit]
    )
    broker.admin.incremental_alter_configs([status_topic])[status_topic].result()
    values = group("values", "NXcollection", *(dataset(f"d{i}", i) for i in range(1000)))

    finished = control.run_job(entry(values, stream("x", "f144", topic)), *past_window())

    assert ("checksums" in finished, len(finished["streams"])) == (False, 1)
    assert verify(finished["path"])["checksums"] > 1000


def test_aborted_job_is_incomplete(control, writer):
    job = control.start(entry())
    path = writer.output / control.wait_for_job(job)["file_name"]
    assert "the file is open" in verify(path)["problems"][0]["message"]

    control.stop(job, abort=True)

    assert list_problems(verify(control.wait_for_finished(job)["path"])) == [("incomplete", path.name)]


def test_file_of_an_earlier_release_says_what_is_not_checked(broker, tmp_path):
    with tarfile.open(Path(__file__).with_name("testdata") / "03e429b.tar.gz") as archive:
        archive.extractall(tmp_path)
    results = [verify(path, "--brokers", broker.address) for path in tmp_path.rglob("*.nxs")]

    finished = [result for result in results if result["ok"]]
    assert finished
    for result in finished:
        assert (result["checksums"], result["datasets"] > 0) == (0, True)
        assert ["earlier release" in text for text in result["unchecked"]] == [True, True]
