"""--finished-directory moves a complete run, and --on-finished runs a program for each report."""

import json
import os
import shutil
import socket
import tempfile
import urllib.request
from pathlib import Path
from signal import Signals

import numpy as np
import pytest

from support.clock import MS, now_ms, past_window, wait_until
from support.jobs import SHORT_INTERVALS
from support.messages import ad00, f144
from support.structure import entry, stream
from support.writer import nxwriter
from support.written import has_warning, read_dataset


class Program:
    """A script that records its input, then hangs or fails while the file of that name exists."""

    def __init__(self, directory):
        self.directory = directory / "program; $(false)"
        self.directory.mkdir()
        self.path = self.directory / "archive"
        self.path.write_text(
            """#!/bin/sh
cd "$(dirname "$0")"
cat >> reports
if [ -e hang ]; then sleep 600 & echo $! > child; wait; fi
if [ -e fail ]; then echo "tape is full" >&2; exit 3; fi
"""
        )
        self.path.chmod(0o755)

    def wait_for_reports(self, count):
        def read_reports():
            path = self.directory / "reports"
            lines = path.read_text().split("\n")[:-1] if path.exists() else []
            return len(lines) >= count and [json.loads(line) for line in lines]

        return wait_until(read_reports, f"{count} runs of the program")


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path)


@pytest.fixture(params=["same file system", "other file system"])
def finished_directory(request, tmp_path):
    if request.param == "same file system":
        yield tmp_path / "finished"
        return
    if not os.access("/dev/shm", os.W_OK) or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        pytest.skip("/dev/shm is no second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        yield Path(directory)


def list_files(directory):
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return sorted(str(path) for path in paths if path.parts[0] != ".nxwriter")


def start_empty_job(control, **keys):
    return control.start(entry(), start_time=now_ms() - 200, stop_time=now_ms() - 100, **keys)


def test_run_and_its_revision_are_moved(broker, control, writers, topic, output, finished_directory, program):
    writers(finished_directory=finished_directory, on_finished=program.path, **SHORT_INTERVALS)
    start_ms, structure = now_ms() - 200, entry(stream("x", "f144", topic))
    keys = {"file_name": "raw/run.nxs", "start_time": start_ms, "stop_time": start_ms + 100}
    broker.send(topic, f144("x", start_ms * MS, 1))

    job = control.start(structure, **keys)
    first = control.wait_for_success(job)
    assert (first["path"], read_dataset(first, "x")) == (f"{finished_directory}/raw/run.nxs", [1])
    assert (list_files(output), Path(first["path"]).stat().st_mode & 0o222) == ([], 0)
    assert program.wait_for_reports(1)[0] | {"time": 0} == first | {"time": 0}

    control.wait_for_status(lambda status: status["audits"] == 1)
    assert control.send_request("start", job_id=job, nexus_structure=structure, **keys)["code"] == 200
    assert control.send_request("start", job_id="other", nexus_structure=structure, **keys)["code"] == 409

    broker.send(topic, f144("x", (start_ms + 1) * MS, 2), kafka_ms=now_ms())
    second = program.wait_for_reports(2)[1]
    assert (second["path"], read_dataset(second, "x")) == (f"{finished_directory}/raw/run.rev2.nxs", [1, 2])
    assert (list_files(output), list_files(finished_directory)) == ([], ["raw/run.nxs", "raw/run.rev2.nxs"])
    (superseded,) = control.wait_for_status(lambda status: status.get("superseded"))["superseded"]
    assert (superseded["path"], superseded["superseded_by"]) == (first["path"], second["path"])
    inspected = nxwriter(
        "inspect", "raw/run.nxs", "--hdf-output-prefix", output, "--finished-directory", finished_directory
    )
    assert f"SUPERSEDED by {second['path']}" in inspected.stdout


def test_data_files_move_with_their_master(broker, control, writers, topic, output, finished_directory):
    writers(finished_directory=finished_directory, max_data_file_size="1MiB", **SHORT_INTERVALS)
    start_ms, stop_ms = past_window()
    frames = np.arange(6 * 256 * 512, dtype=np.int32).reshape(6, 256, 512)
    broker.send(topic, *(ad00("camera", (start_ms + i) * MS, frame) for i, frame in enumerate(frames)))

    finished = control.run_job(
        entry(stream("camera", "ad00", topic)), start_ms, stop_ms, file_name="raw/run.nxs"
    )

    paths = [finished["path"], *(file["path"] for file in finished["data_files"])]
    assert sorted(paths) == [f"{finished_directory}/{name}" for name in list_files(finished_directory)]
    assert (len(paths) > 2, list_files(output), read_dataset(finished, "camera")) == (
        True,
        [],
        frames.tolist(),
    )
    assert nxwriter("verify", finished["path"], "--brokers", broker.address).returncode == 0


def test_a_sharded_run_is_handed_over_once(broker, control, writers, output, tmp_path, program):
    writers(finished_directory=tmp_path / "finished", on_finished=program.path, **SHORT_INTERVALS)
    topic, (start_ms, stop_ms) = broker.create_topic(partitions=2), past_window()
    for i in range(6):
        broker.send(topic, ad00("camera", (start_ms + i) * MS, np.full((8, 8), i, np.int32)), partition=i % 2)

    finished = control.run_job(entry(stream("camera", "ad00", topic)), start_ms, stop_ms, shards=2)

    assert program.wait_for_reports(1)[0]["path"] == finished["path"]
    control.wait_for_status(lambda status: not status.get("pending_handovers"))
    assert len(program.wait_for_reports(1)) == 1
    assert (list_files(output), len(list_files(tmp_path / "finished"))) == ([], 3)
    result = json.loads(nxwriter("verify", "--json", finished["path"], "--brokers", broker.address).stdout)
    assert (result["problems"], result["unchecked"], result["kafka_samples"]) == ([], [], 6)


def test_wrdn_has_the_final_path(control, writers, tmp_path):
    writers(finished_directory=tmp_path / "finished", **SHORT_INTERVALS)
    job = control.send_pl72(entry(), filename="run.hdf", start_time=now_ms() - 200, stop_time=now_ms() - 100)

    assert control.wait_for_wrdn(job).file_name == f"{tmp_path}/finished/run.hdf"


def test_incomplete_run_and_one_whose_name_is_taken_stay(control, writers, output, tmp_path, program):
    finished_directory = tmp_path / "finished"
    writers(finished_directory=finished_directory, on_finished=program.path, **SHORT_INTERVALS)
    aborted, conflicting = (control.start(entry(), file_name=name) for name in ("aborted.nxs", "taken.nxs"))
    finished_directory.mkdir(exist_ok=True)
    (finished_directory / "taken.nxs").write_text("another run")

    control.stop(aborted, abort=True)
    control.stop(conflicting)

    finished = control.wait_for_success(conflicting)
    assert (finished["path"], has_warning(finished, "not moved", "exists")) == (f"{output}/taken.nxs", True)
    assert (list_files(output), list_files(finished_directory)) == (
        ["aborted.nxs", "taken.nxs"],
        ["taken.nxs"],
    )
    assert (finished_directory / "taken.nxs").read_text() == "another run"
    assert sorted(report["ok"] for report in program.wait_for_reports(2)) == [False, True]


@pytest.mark.parametrize("last_step", ["none", "published", "removed"])
def test_move_is_resumed_after_a_kill(control, writers, output, tmp_path, last_step):
    finished_directory = tmp_path / "finished"
    finished_directory.write_text("a file in place of the directory makes the move wait for a retry")
    writer = writers(finished_directory=finished_directory, **SHORT_INTERVALS)
    job = start_empty_job(control, file_name="run.nxs")
    wait_until(lambda: "cannot move the run" in writer.read_log(), "a failed move")
    writer.kill()
    if writer.read_log().count("cannot move the run") == 3:
        pytest.skip("the machine was too slow to kill the writer before its last attempt")
    contents = (output / "run.nxs").read_bytes()
    finished_directory.unlink()
    finished_directory.mkdir()
    if last_step != "none":
        shutil.copy(output / "run.nxs", finished_directory)
    if last_step == "removed":
        (output / "run.nxs").unlink()

    writer.flags["finished_directory"] = None  # the record has the directory
    writer.start()

    finished = control.wait_for_success(job)
    assert (finished["path"], finished["warnings"]) == (f"{finished_directory}/run.nxs", [])
    assert (list_files(output), Path(finished["path"]).read_bytes()) == ([], contents)


def test_failing_program_is_reported_and_retried_across_restarts(broker, control, writers, output, program):
    (program.directory / "fail").touch()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    writer = writers(on_finished=program.path, max_jobs=1, http=port, **SHORT_INTERVALS)
    first = control.wait_for_success(start_empty_job(control))
    second = control.wait_for_success(start_empty_job(control))

    status = control.wait_for_status(
        lambda s: [h["failures"] > 1 for h in s.get("failing_handovers", [])] == [True] * 2
    )
    assert [handover["path"] for handover in status["failing_handovers"]] == [first["path"], second["path"]]
    assert status["failing_handovers"][0]["error"].endswith("exit status 3: tape is full")
    assert "tape is full" in writer.read_log()
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        metrics = dict(line.rsplit(" ", 1) for line in response.read().decode().splitlines())
    assert metrics["nxwriter_handovers_pending"] == "2"
    assert int(metrics["nxwriter_handover_failures_total"]) >= 4
    shown = nxwriter("status", "--brokers", broker.address, "--command-status-topic", control.command_topic)
    assert "--on-finished FAILED" in shown.stdout

    writer.kill()
    (program.directory / "fail").unlink()
    (program.directory / "reports").unlink()
    writer.start()

    assert {report["path"] for report in program.wait_for_reports(2)} == {first["path"], second["path"]}
    wait_until(lambda: not any(output.glob(".nxwriter/notify/*")), "the calls to leave the store")
    assert len(control.list_reports("finished", job_id=first["job_id"])) == 1


def test_hanging_program_is_killed_at_its_timeout_and_at_an_exit(control, writers, program):
    (program.directory / "hang").touch()
    writer = writers(on_finished=program.path, on_finished_timeout="1h", **SHORT_INTERVALS)
    control.wait_for_success(start_empty_job(control))
    child_path = program.directory / "child"
    child_id = wait_until(
        lambda: child_path.exists() and child_path.read_text().strip(), "the program's child"
    )

    assert writer.stop(Signals.SIGHUP) == 0

    def has_child_exited():
        try:
            return Path(f"/proc/{child_id}/stat").read_text().split()[2] == "Z"
        except FileNotFoundError, ProcessLookupError:
            return True

    wait_until(has_child_exited, "the child to be killed")
    writer.flags["on_finished_timeout"] = "200ms"
    writer.start()
    status = control.wait_for_status(lambda status: status.get("failing_handovers"))
    assert "killed after --on-finished-timeout=200ms" in status["failing_handovers"][0]["error"]
    (program.directory / "hang").unlink()
    control.wait_for_status(lambda status: not status.get("pending_handovers"))


@pytest.mark.parametrize("flag", ["--on-finished=/bin/true --verbose", "--finished-directory=."])
def test_unusable_setting_is_a_usage_error(tmp_path, flag):
    result = nxwriter("serve", flag, cwd=tmp_path)

    assert (result.returncode, flag.split("=")[0] in result.stderr) == (2, True)
