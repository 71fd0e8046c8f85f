"""Input past a limit is refused clearly, by a writer whose memory and CPU time are limited."""

import json
import re
from functools import reduce
from pathlib import Path

import h5py
import numpy as np
import pytest

from support.batches import MIB, send_zeros
from support.clock import MS, now_ms, past_window
from support.control import get_stream_counts, new_id
from support.messages import ad00, f144
from support.nexus import read_samples
from support.structure import dataset, entry, group, stream


@pytest.fixture
def start_limited_writer(writers):
    """Starts a writer that is killed at its resource limits, which fails the test."""

    def start(mebibytes=1536, seconds=30, **flags):
        return writers(wrapper=["prlimit", f"--data={mebibytes * MIB}", f"--cpu={seconds}"], **flags)

    return start


def read_peak_mebibytes(writer):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{writer.process.pid}/status").read_text())[1]) >> 10


def encode_start(structure, **keys):
    """A start command whose structure is given as JSON text."""
    keys = {"cmd": "start", "job_id": new_id(), "file_name": "run.nxs", "command_id": new_id()} | keys
    return keys["command_id"], f'{json.dumps(keys)[:-1]}, "nexus_structure": {structure}}}'.encode()


@pytest.mark.large_messages
def test_structures_past_a_limit_are_refused(control, start_limited_writer, topic, output):
    def make_logs(count, **config):
        return entry(*(stream(f"s{i}", "f144", topic, **config) for i in range(count)))

    def make_frames(shape):
        return entry(stream("camera", "ad00", topic, dtype="double", array_size=shape))

    def make_legacy_dataset(values, **layout):
        return entry({"type": "dataset", "name": "d", "values": values, "dataset": layout})

    def make_nested(depth, name):
        return entry(reduce(lambda inner, _: group(name, None, inner), range(depth), group(name, None)))

    cases = {
        "100000 streams": make_logs(100_001),
        "256 levels": make_nested(200, "g"),
        "1024 for a name": entry(group("n" * 1025, None)),
        "4096 bytes": make_nested(5, "n" * 1000),
        "16 dimensions": make_frames([1] * 17),
        "1073741824 elements": make_frames([2**40, 2**40]),
        "limit of 256 MB": make_frames([2**14, 2**14]),
        "all streams": make_logs(5, dtype="double", chunk_size=30_000_000),
        "padding": make_legacy_dataset(["a"] * 1000, type="string", string_size=2**20),
        "dataset.size": make_legacy_dataset([1], type="double", size=[2**29]),
    }
    texts = {expected_text: json.dumps(structure) for expected_text, structure in cases.items()}
    texts["5000000"] = '{"children": [' + "{}," * 5_000_001 + "{}]}"
    texts["exceeded max depth"] = '{"children": [' * 500_000 + "]}" * 500_000
    start_limited_writer()

    for expected_text, text in texts.items():
        command_id, command = encode_start(text)
        control.send(command)
        answer = control.wait_for_answer(command_id=command_id)
        assert (answer["code"], expected_text in answer["message"]) == (400, True), (
            expected_text,
            answer["message"][:500],
        )
    for key, length in {"job_id": 1025, "file_name": 4097, "instrument_name": 1025}.items():
        command_id, command = encode_start("{}", **{key: "x" * length})
        control.send(command)
        assert (
            f"{key}: {length} bytes are over the limit"
            in control.wait_for_answer(command_id=command_id)["message"]
        )

    control.run_job(entry(), *past_window(), file_name="good.nxs")
    assert sorted(path.name for path in output.iterdir()) == [".nxwriter", "good.nxs"]


def test_large_declarations_within_the_limits_use_little_memory_and_cpu(
    broker, control, start_limited_writer, topic
):
    start, stop = past_window()
    broker.send(topic, *(f144(f"s{i}", start * MS, 1.0) for i in range(3)))
    logs = (stream(f"s{i}", "f144", topic, dtype="double", chunk_size=30_000_000) for i in range(3))
    writer = start_limited_writer()

    finished = control.run_job(entry(*logs), start, stop)

    with h5py.File(finished["path"]) as file:
        assert read_samples(file["entry/s2"]) == [(start * MS, 1.0)]
    assert read_peak_mebibytes(writer) < 512
    Path(finished["path"]).unlink()


def test_oversized_decompressed_batch_is_a_gap(broker, control, start_limited_writer, topic):
    start, stop = past_window()
    broker.send(topic, f144("log", start * MS, 1.0))
    assert send_zeros(broker, topic, 3000, start) < MIB
    broker.send(topic, f144("log", stop * MS, 2.0))
    start_limited_writer(2048)

    finished = control.wait_for_finished(
        control.start(entry(stream("log", "f144", topic)), start_time=start, stop_time=stop)
    )

    assert (finished["ok"], "offsets 1 to 3000 cannot be read" in finished["message"]) == (False, True)
    with h5py.File(finished["path"]) as file:
        assert read_samples(file["entry/log"]) == [(start * MS, 1.0), (stop * MS, 2.0)]


def test_oversized_batch_on_the_command_topic_is_skipped(broker, control, start_limited_writer):
    writer = start_limited_writer()
    job = control.start(entry())
    send_zeros(broker, control.command_topic, 3000, now_ms())
    control.stop(job)
    control.wait_for_success(job)
    control.run_job(entry(), *past_window())
    assert read_peak_mebibytes(writer) < 256


def test_repeated_errors_are_rate_limited_in_the_log(broker, control, start_limited_writer, topic):
    start, stop = past_window()
    good = f144("log", start * MS, 1.0)
    frame = bytes(ad00("log", start * MS, np.zeros((4, 4), np.uint8)))
    bad = [b"x", b"12345678", bytes(good)[:-9], b"\xff\xff\xff\x7ff144", frame]
    broker.send(topic, *bad * 4000, good, kafka_ms=start)
    writer = start_limited_writer()
    broker.send(
        control.command_topic, *[b'{"cmd": "start"}', b'{"cmd": "explode"}', b"{", b"\0\0\0\0pl72"] * 250
    )

    finished = control.run_job(entry(stream("log", "f144", topic)), start, stop)

    assert get_stream_counts(finished, "/entry/log")["written"] == 1
    assert len(finished["warnings"]) < 20
    assert len(writer.read_log().splitlines()) < 60


def test_names_cannot_escape_their_directories(control, writers, output, tmp_path):
    templates, outside = tmp_path / "templates", tmp_path / "outside"
    for directory in templates / "inside", templates / "linked", outside:
        directory.mkdir(parents=True)
    for path in templates / "inside/inside.hdf", outside / "outside.hdf", tmp_path / "...hdf":
        with h5py.File(path, "w", libver="v110") as file:
            file["from"] = path.name
    (templates / "outside").symlink_to(outside)
    (templates / "linked/linked.hdf").symlink_to(outside / "outside.hdf")
    (output / "exit").symlink_to(outside)
    writers(hdf_template_prefix=templates)

    wrong = [{"instrument_name": name} for name in ("..", "../outside", str(outside), "outside", "linked")]
    wrong += [
        {"file_name": name} for name in ("../outside/a.nxs", "exit/a.nxs", ".nxwriter/jobs/a", "a/../../a")
    ]
    for keys in wrong:
        answer = control.send_request(
            "start", **{"job_id": new_id(), "file_name": "a.nxs", "nexus_structure": entry()} | keys
        )
        assert (answer["ok"], answer["message"].split(":")[0]) == (False, *keys), answer
    assert [path.name for path in outside.iterdir()] == ["outside.hdf"]
    with h5py.File(
        control.run_job(entry(), *past_window(), instrument_name="inside", file_name="a.nxs")["path"]
    ) as file:
        assert file["from"][()] == b"inside.hdf"


@pytest.mark.chaos
@pytest.mark.large_messages
def test_input_near_the_limits_is_written(broker, control, start_limited_writer, topic):
    start, stop = past_window()
    frame = np.random.default_rng(1).integers(0, 255, (255, 1024, 1024), np.uint8)
    broker.send(topic, ad00("camera", start * MS, frame))
    writer = start_limited_writer(4096, 600, status_master_interval="5s")
    with h5py.File(control.run_job(entry(stream("camera", "ad00", topic)), start, stop)["path"]) as file:
        assert (file["entry/camera/value"][0] == frame).all()
    print(f"\na message of 255 MiB: peak {read_peak_mebibytes(writer)} MiB")

    values = 120_000_000
    text = json.dumps(entry(dataset("ones", "VALUES", "uint8"))).replace(
        '"VALUES"', "[" + "1," * values + "1]"
    )
    control.send(encode_start(text, job_id="large", start_time=start, stop_time=stop)[1])
    with h5py.File(control.wait_for_success("large", timeout=300)["path"]) as file:
        assert file["entry/ones"][()].sum(dtype=int) == values + 1
    print(f"a command of {len(text) // MIB} MiB: peak {read_peak_mebibytes(writer)} MiB")


@pytest.mark.chaos
@pytest.mark.large_messages
def test_job_with_the_maximum_stream_count_resumes_after_a_kill(broker, control, start_limited_writer, topic):
    start, count = now_ms(), 100_000
    writer = start_limited_writer(4096, 1200, status_master_interval="5s")
    logs = entry(*(stream(f"s{i}", "f144", topic, dtype="double") for i in range(count)))
    broker.send(topic, *(f144(f"s{i}", start * MS, float(i)) for i in range(0, count, 100)))
    control.send(encode_start(json.dumps(logs), job_id="many", start_time=start)[1])
    control.wait_for_job(
        "many", lambda job: job["topics"] and job["topics"][0]["messages"] == count // 100, timeout=600
    )
    print(f"\n{count} streams: peak {read_peak_mebibytes(writer)} MiB")
    writer.restart()
    control.send({"cmd": "stop", "job_id": "many"})

    with h5py.File(control.wait_for_success("many", timeout=600)["path"]) as file:
        assert len([name for name in file["entry"] if name.startswith("s")]) == count
        assert read_samples(file["entry/s99900"]) == [(start * MS, 99900.0)]
