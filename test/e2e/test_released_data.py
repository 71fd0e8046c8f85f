"""What the release 03e429b stored opens and resumes.

testdata/03e429b.tar.gz is an output directory of that release, with a finished file and a suspended job.
To make such an archive, run `pytest -m record` with NXWRITER naming a release's binary, and OUTPUT a new
directory. The archive is written beside that directory.
"""

import json
import os
import subprocess
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from confluent_kafka import TopicCollection
from streaming_data_types.dataarray_da00 import Variable

from support import messages
from support.clock import MS
from support.jobs import SHORT_INTERVALS
from support.nexus import read_values
from support.structure import entry, link, mdat, stream
from support.writer import nxwriter

ARCHIVE = Path(__file__).parent / "testdata/03e429b.tar.gz"
START_MS = 1_767_225_600_000
SUSPENDED_STEP, STEP_COUNT = 4, 8
MESSAGES_PER_STEP = 10


def build_structure(topic):
    schemas = {"motor": "f144", "guessed": "auto", "widened": "f144", "wave": "se00", "camera": "ad00"}
    return entry(
        *(stream(name, schema, topic) for name, schema in schemas.items()),
        stream("bank", "ev44", topic, compression="deflate"),
        stream("monitor", "da00", topic),
        stream("spectrum", "hs01", topic),
        stream("table", "arrow", topic, time_column="t"),
        link("position", "/entry/motor/value"),
        mdat(),
    )


def get_time_ns(step):
    return (START_MS + step) * MS


def send_steps(broker, topic, steps):
    for step in steps:
        t, grid = get_time_ns(step), np.arange(6, dtype=np.int32).reshape(2, 3) + step
        broker.send(
            topic,
            messages.f144("motor", t, step / 2),
            messages.al00("motor", t, "MINOR", f"step {step}"),
            messages.f144("guessed", t, step),
            messages.f144("widened", t, step + 0.5 if step > 1 else step),
            messages.se00("wave", [t], grid[0, :1]),
            messages.ad00("camera", t, grid),
            messages.ev44("bank", messages.Pulse(t, grid[0], grid[1])),
            messages.da00("monitor", t, Variable("signal", grid, ["y", "x"])),
            messages.histogram("hs01", "spectrum", t, grid),
            messages.arrow("table", t, level=float(step)),
        )


def assert_contents(path, step_count):
    steps = range(step_count)
    grids = [(np.arange(6).reshape(2, 3) + step).tolist() for step in steps]
    expected = {
        "motor/value": [step / 2 for step in steps],
        "position": [step / 2 for step in steps],
        "motor/alarm_message": [f"step {step}" for step in steps],
        "guessed/value": list(steps),
        "widened/value": [step + 0.5 if step > 1 else step for step in steps],
        "wave/value": list(steps),
        "camera/value": grids,
        "bank/event_id": [pixel for grid in grids for pixel in grid[1]],
        "bank/event_index": [3 * step for step in steps],
        "monitor/signal": grids,
        "spectrum/histograms": grids,
        "table/level/value": list(steps),
    }
    times = ("motor/time", "camera/time", "bank/event_time_zero", "monitor/time", "table/level/time")
    expected |= {name: [get_time_ns(step) for step in steps] for name in times}
    with h5py.File(path) as file:
        assert {name: read_values(file["entry"][name]) for name in expected} == expected


def get_topic_id(broker, topic):
    topic_id = broker.admin.describe_topics(TopicCollection([topic]))[topic].result().topic_id
    halves = topic_id.get_most_significant_bits(), topic_id.get_least_significant_bits()
    return b"".join(half.to_bytes(8, signed=True) for half in halves)


@pytest.mark.record
def test_record_archive(broker, control, writers, topic):
    output = Path(os.environ["OUTPUT"])
    writer, structure = writers(hdf_output_prefix=output, **SHORT_INTERVALS), build_structure(topic)
    send_steps(broker, topic, range(SUSPENDED_STEP))
    control.run_job(structure, START_MS, START_MS + STEP_COUNT, job_id="finished")
    job = control.start(structure, start_time=START_MS, job_id="suspended")
    control.wait_for_job(
        job, lambda job: job["topics"] and job["topics"][0]["lag"] == 0 and job["topics"][0]["messages"]
    )
    assert writer.stop() == 0
    names = {"data": topic, "command": control.command_topic, "pool": control.pool_topic}
    (output / "topics.json").write_text(json.dumps(names | {"id": get_topic_id(broker, topic).hex()}))
    owner = ["--owner=0", "--group=0", "--numeric-owner"]
    subprocess.run(["tar", *owner, "-czf", f"{output}.tar.gz", "-C", output, "."], check=True)


def encode_gob_uint(value):
    digits = value.to_bytes(8).lstrip(b"\0")
    return bytes([value]) if value < 128 else bytes([256 - len(digits)]) + digits


def replace_in_gob(data, replacements):
    """Replaces byte strings in each message of a gob stream, and corrects the messages' lengths."""
    result = b""
    while data:
        prefix_size = 1 if data[0] < 128 else 257 - data[0]
        size = data[0] if data[0] < 128 else int.from_bytes(data[1:prefix_size])
        message, data = data[prefix_size : prefix_size + size], data[prefix_size + size :]
        for old, new in replacements:
            message = message.replace(old, new)
        result += encode_gob_uint(len(message)) + message
    return result


def extract_archive(output):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(output, filter="data")


def rebind_suspended_job(broker, control, topic, output):
    """Points the job at this test's topics and at the extracted file. Names keep their lengths."""
    old = json.loads((output / "topics.json").read_text())
    names = [(old["data"], topic), (old["command"], control.command_topic), (old["pool"], control.pool_topic)]
    (directory,) = output.glob(".nxwriter/jobs/*/*")
    for name in "record.json", "structure.json":
        text = (directory / name).read_text()
        for pair in names:
            text = text.replace(*pair)
        (directory / name).write_text(text)

    record = json.loads((directory / "record.json").read_text())
    inode, birth_time_ns = record["file"]["inode"], record["file"]["born"]
    record["file"] = {"inode": (output / "suspended.nxs").stat().st_ino}
    for origin in record["origins"]:
        del origin["topic_id"]
    (directory / "record.json").write_text(json.dumps(record))

    topic_ids = bytes.fromhex(old["id"]), get_topic_id(broker, topic)
    replacements = [
        (old["data"].encode(), topic.encode()),
        tuple(b"".join(map(encode_gob_uint, topic_id)) for topic_id in topic_ids),
        (
            encode_gob_uint(inode) + b"\1" + encode_gob_uint(2 * birth_time_ns),
            encode_gob_uint(record["file"]["inode"]),
        ),
    ]
    checkpoint = directory / "checkpoint"
    checkpoint.write_bytes(replace_in_gob(checkpoint.read_bytes(), replacements))


def test_finished_file_opens(output):
    extract_archive(output)
    assert_contents(output / "finished.nxs", SUSPENDED_STEP)
    result = nxwriter("inspect", output / "finished.nxs", "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["report"]["ok"]


def test_suspended_job_resumes_without_its_earlier_records(broker, control, writers, topic, output):
    extract_archive(output)
    rebind_suspended_job(broker, control, topic, output)
    send_steps(broker, topic, range(STEP_COUNT))
    broker.delete_records(topic, before=SUSPENDED_STEP * MESSAGES_PER_STEP)
    for job_id in "finished", "suspended":  # the offsets of the two starts
        control.send({"cmd": "stop", "job_id": f"not-{job_id}"})

    writers(**SHORT_INTERVALS)
    control.stop("suspended", stop_time=START_MS + STEP_COUNT)
    assert_contents(control.wait_for_success("suspended")["path"], STEP_COUNT)
    repeated = control.send_request(
        "start", job_id="finished", file_name="finished.nxs", nexus_structure=entry()
    )
    assert repeated["code"] == 200
