"""The service around a job: answers, status, file names, logs, and the ways to start it."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import h5py
import numpy as np
import pytest

from support import ROOT
from support.broker import Broker
from support.clock import MS, now_ms, past_window, wait_until
from support.control import get_stream_counts
from support.messages import Pulse, ev44, f144
from support.nexus import assert_events
from support.structure import dataset, entry, stream
from support.writer import BINARY, nxwriter


def request_start(control, **keys):
    start, stop = past_window()
    valid_keys = {"job_id": "job", "file_name": "run.nxs", "nexus_structure": entry()}
    return control.send_request("start", **valid_keys | {"start_time": start, "stop_time": stop} | keys)


def test_each_command_is_answered_once_and_status_follows_the_job(broker, control, writer, topic):
    structure = entry(stream("motor", "f144", topic, dtype="double"))
    job = control.start(structure, command_id="first", metadata={"proposal": 7})
    broker.send(topic, f144("motor", now_ms() * MS, 1.0))
    running = control.wait_for_job(job, lambda status: any(counts["written"] for counts in status["streams"]))
    control.stop(job, command_id="second")
    finished = control.wait_for_success(job)
    control.wait_for_status(lambda status: not status["jobs"])

    assert (running["file_name"], running["stop_time"]) == (f"{job}.nxs", None)
    assert [status["name"] for status in running["topics"]] == [topic]
    assert finished["metadata"] == {"proposal": 7}
    assert get_stream_counts(finished, "/entry/motor")["written"] == 1
    answers = [
        (a["cmd"], a["command_id"], a["job_id"], a["service_id"]) for a in control.list_reports("answer")
    ]
    assert answers == [("start", "first", job, writer.service_id), ("stop", "second", job, writer.service_id)]
    assert control.list_reports("finished") == [finished]


def test_rejections_name_the_location_and_cause_and_create_no_file(control, writer, output):
    misspelt = {"children": [dataset("a", 1), dataset("b", 2), dataset("c", 3, "flaot")]}
    for invalid_keys, cause in [
        ({"nexus_structure": misspelt}, 'children[2].config.dtype: unknown type "flaot"; expected one of'),
        ({"nexus_structure": entry(stream("log", "f999", "motion"))}, "f999"),
        ({"nexus_structure": 7}, "nexus_structure"),
        ({"file_name": ""}, "file_name"),
        ({"start_time": "not a time"}, "start_time"),
    ]:
        answer = request_start(control, **invalid_keys)
        assert (answer["ok"], answer["code"] // 100) == (False, 4), answer
        assert cause in answer["message"]
    assert "pause" in control.send_request("pause", job_id="job")["message"]
    for invalid_record in (b'{"cmd": "start", ', b"[]", b"\xff\x00", b""):
        control.send(invalid_record)

    finished = control.run_job(entry(), *past_window())

    assert [path.name for path in output.glob("*.nxs")] == [finished["file_name"]]


@pytest.mark.parametrize(
    "name", ["../escaped.nxs", "a/../../escaped.nxs", "link/escaped.nxs", "dangling.nxs"]
)
def test_file_name_cannot_leave_the_output_directory(control, writer, output, tmp_path, name):
    (output / "link").symlink_to(tmp_path)
    (output / "dangling.nxs").symlink_to(tmp_path / "escaped.nxs")

    assert not request_start(control, file_name=name)["ok"]
    assert not (tmp_path / "escaped.nxs").exists()


def test_absolute_name_is_created_under_the_prefix(control, writer, output, tmp_path):
    absolute = tmp_path / "2027/run.nxs"

    control.run_job(entry(), *past_window(), file_name=str(absolute))

    assert h5py.is_hdf5(output / absolute.relative_to("/"))
    assert not absolute.exists()


def test_existing_file_is_never_replaced(control, writer, output):
    (output / "run.nxs").write_text("beam time")

    answer = request_start(control)

    assert not answer["ok"]
    assert "exists" in answer["message"]
    assert (output / "run.nxs").read_text() == "beam time"


def test_backlog_larger_than_the_memory_budget_is_written_whole(broker, control, writers, topic):
    start, stop = past_window()
    rng = np.random.default_rng(2)
    pulses = [Pulse.random(rng, (start + i) * MS, 100_000) for i in range(250)]  # 200 MB
    broker.send(topic, *(ev44("bank", pulse) for pulse in pulses))
    writers(memory_budget=64 * 2**20)

    with h5py.File(control.run_job(entry(stream("bank", "ev44", topic)), start, stop)["path"]) as file:
        assert_events(file["entry/bank"], pulses)


def test_log_is_json_off_a_terminal(control, writer):
    job = control.run_job(entry(), *past_window())["job_id"]
    assert writer.stop() == 0

    lines = [json.loads(line) for line in writer.read_log().splitlines()]
    assert all({"level", "time", "message"} <= line.keys() for line in lines)
    assert any(job in line.values() for line in lines)


@contextmanager
def serve_on_terminal(directory):
    """Yields a function that returns its output so far."""
    screen, terminal = os.openpty()
    os.set_blocking(screen, False)
    with (
        open(screen, "rb", buffering=0) as reader,
        open(terminal, "wb") as device,
        subprocess.Popen([BINARY, "serve"], cwd=directory, stdout=device, stderr=device) as process,
    ):
        printed = bytearray()

        def read_output():
            printed.extend(reader.read(1 << 16) or b"")
            return printed.decode(errors="replace")

        try:
            yield read_output
        finally:
            process.kill()


def test_bare_serve_runs_on_an_embedded_broker_and_logs_as_text(tmp_path):
    with serve_on_terminal(tmp_path) as printed:
        address = wait_until(lambda: re.search(r"127\.0\.0\.1:\d+(?=\D)", printed()), "the broker's address")
        embedded = Broker(address[0])

        assert wait_until(lambda: embedded.admin.list_topics(timeout=10).topics, "its topics")
        assert '"level":' not in printed()


@pytest.mark.parametrize("args", [["--command-status-topic", "commands"], ["-c", "typo.ini"]])
def test_settings_without_brokers_are_refused(tmp_path, args):
    (tmp_path / "typo.ini").write_text("borkers=127.0.0.1:9092\n")

    result = nxwriter("serve", *args, cwd=tmp_path)

    assert result.returncode != 0
    assert "brokers" in result.stderr


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "nxwriter.service"
    unit.write_text((ROOT / "deploy" / unit.name).read_text().replace("Start=nxwriter", f"Start={BINARY}"))

    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)

    assert (result.returncode, unit.name in result.stderr) == (0, False), result.stderr


def test_every_key_of_the_sample_settings_is_known(tmp_path):
    sample = (ROOT / "deploy/nxwriter.ini").read_text()
    (tmp_path / "all.ini").write_text(re.sub(r"(?m)^#(?=\w)", "", sample))

    result = nxwriter("template", "-", "-o", "t.hdf", "-c", "all.ini", input="{}", cwd=tmp_path)

    assert (result.returncode, result.stderr) == (0, "")


def test_demo_leaves_a_file_and_prints_its_tree(tmp_path):
    result = nxwriter("demo", "--output", tmp_path, cwd=tmp_path)

    assert result.returncode == 0, result.stderr
    (path,) = tmp_path.glob("*.nxs")
    filled = set()

    def visit_node(_, node):
        rows = ("time", "event_id", "temperature/time")
        if "writer_module" in node.attrs and any(len(node.get(name, ())) for name in rows):
            filled.add(node.attrs["writer_module"])
            assert node.name.rsplit("/", 1)[1] in result.stdout

    with h5py.File(path) as file:
        file.visititems(visit_node)
    assert filled >= {"ev44", "f144", "tdct", "ad00", "arrow"}
