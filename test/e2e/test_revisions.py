"""Data that reaches Kafka after a file has been reported produces a revision of that file."""

import json
from pathlib import Path
from signal import Signals

import pytest

from support.clock import MS, now_ms
from support.jobs import SHORT_INTERVALS
from support.messages import f144
from support.structure import entry, stream
from support.writer import nxwriter
from support.written import read_dataset


class Run:
    """A finished job with the values 0 and 1 in a window of 100 ms."""

    def __init__(self, broker, control, topic, ess=False):
        self.broker, self.control, self.topic, self.start = broker, control, topic, now_ms() - 200
        self.send(0, 1)
        structure, window = (
            entry(stream("x", "f144", topic)),
            {"start_time": self.start, "stop_time": self.start + 100},
        )
        if ess:
            self.job = control.send_pl72(structure, filename="raw/run.hdf", **window)
        else:
            self.job = control.start(structure, file_name="raw/run.nxs", metadata={"proposal": 7}, **window)
        self.first = control.wait_for_success(self.job)

    def send(self, *offsets_ms):
        self.broker.send(
            self.topic, *(f144("x", (self.start + n) * MS, n) for n in offsets_ms), kafka_ms=now_ms()
        )

    def wait_for_revision(self, number):
        reports = self.control.list_reports
        return self.control.wait(lambda: reports("finished", job_id=self.job, revision=number), "a revision")[
            0
        ]


def test_each_late_sample_makes_a_complete_new_file(broker, control, writers, topic, output):
    writers(max_jobs=1, **SHORT_INTERVALS)
    run = Run(broker, control, topic)
    first_path = Path(run.first["path"])
    first_content = first_path.read_bytes()
    next_job = control.start(entry())

    run.send(2)
    second = run.wait_for_revision(2)
    run.send(3)
    third = run.wait_for_revision(3)

    assert (run.first["revision"], first_path.read_bytes()) == (1, first_content)
    assert (second["ok"], second["path"], read_dataset(second, "x")) == (
        True,
        f"{output}/raw/run.rev2.nxs",
        [0, 1, 2],
    )
    assert (third["ok"], third["file_name"], read_dataset(third, "x")) == (
        True,
        "raw/run.rev3.nxs",
        [0, 1, 2, 3],
    )
    assert (third["supersedes"], third["metadata"]) == ("raw/run.rev2.nxs", {"proposal": 7})
    status = control.wait_for_status(lambda status: status["revisions"] == 2)
    assert [job["job_id"] for job in status["jobs"]] == [next_job]
    assert [(file["path"], file["superseded_by"]) for file in status["superseded"]] == [
        (run.first["path"], second["path"]),
        (second["path"], third["path"]),
    ]
    history = [json.loads(path.read_text()) for path in sorted(output.glob(".nxwriter/reports/*.json"))]
    assert [(report["revision"], report["streams"][0]["written"]) for report in history] == [
        (1, 2),
        (2, 3),
        (3, 4),
    ]
    control.stop(next_job)
    assert control.send_request("stop", job_id=run.job)["code"] == 200


def test_inspect_and_status_show_that_a_file_is_superseded(broker, control, writers, topic):
    writers(**SHORT_INTERVALS)
    run = Run(broker, control, topic)
    assert nxwriter("inspect", run.first["path"]).returncode == 0

    run.send(2)
    second = run.wait_for_revision(2)

    inspected = nxwriter("inspect", run.first["path"])
    assert (inspected.returncode, f"SUPERSEDED by {second['path']}" in inspected.stdout) == (4, True)
    assert (
        json.loads(nxwriter("inspect", "--json", run.first["path"]).stdout)["superseded_by"] == second["path"]
    )
    assert nxwriter("inspect", second["path"]).returncode == 0
    control.wait_for_status(lambda status: status.get("superseded"))
    status = nxwriter("status", "--brokers", broker.address, "--command-status-topic", control.command_topic)
    assert f"{run.first['path']} is superseded by {second['path']}" in status.stdout


def test_ess_job_gets_a_second_wrdn_and_no_more_heartbeats(broker, control, writers, topic, output):
    writers(**SHORT_INTERVALS)
    run = Run(broker, control, topic, ess=True)
    control.wait_for_wrdn(run.job)

    run.send(2)

    def list_since_first_wrdn():
        messages = control.list_ess_messages()
        return messages[[schema for schema, _ in messages].index("wrdn") + 1 :]

    (wrdn,) = control.wait(lambda: [m for schema, m in list_since_first_wrdn() if schema == "wrdn"], "a wrdn")
    assert (wrdn.job_id, wrdn.error_encountered, wrdn.file_name) == (
        run.job,
        False,
        f"{output}/raw/run.rev2.hdf",
    )
    assert not any(schema == "x5f2" and run.job in m.status_json for schema, m in list_since_first_wrdn())


@pytest.mark.parametrize("signal", [Signals.SIGKILL, Signals.SIGHUP])
def test_audit_survives_a_restart(broker, control, writers, topic, signal):
    writer = writers(**SHORT_INTERVALS)
    run = Run(broker, control, topic)
    control.wait_for_status(lambda status: status["audits"] == 1)
    writer.stop(signal)

    run.send(2)
    writer.start()

    assert read_dataset(run.wait_for_revision(2), "x") == [0, 1, 2]
    assert len(control.list_reports("finished")) == 2


def test_revision_is_resumed_after_a_kill(broker, control, writers, topic):
    writer = writers(**SHORT_INTERVALS)
    run = Run(broker, control, topic)
    control.wait_for_status(lambda status: status["audits"] == 1)
    writer.flags["time_after_stop"] = "1h"  # keeps the revision open
    writer.restart(Signals.SIGTERM)
    run.send(2)
    control.wait_for_job(run.job, lambda job: [counts["written"] for counts in job["streams"]] == [3])

    writer.flags |= SHORT_INTERVALS
    writer.restart(Signals.SIGKILL)

    second = run.wait_for_revision(2)
    assert (second["ok"], read_dataset(second, "x")) == (True, [0, 1, 2])
    assert len(control.list_reports("finished")) == 2


def test_audit_without_late_data_leaves_nothing(broker, control, writers, topic, output):
    writers(late_data_window="8s", **SHORT_INTERVALS)
    run = Run(broker, control, topic)

    run.send(1, 500)  # a duplicate, and a sample after the stop

    control.wait(lambda: not any(output.glob(".nxwriter/*/*/*/record.json")), "the audit to end")
    assert control.wait_for_status()["audits"] == 0
    assert (len(control.list_reports("finished")), [path.name for path in output.glob("raw/*")]) == (
        1,
        ["run.nxs"],
    )


def test_revision_that_lacks_deleted_records_fails(broker, control, writers, topic):
    writers(**SHORT_INTERVALS)
    run = Run(broker, control, topic)

    broker.delete_records(topic, before=2)
    run.send(2)

    assert not run.wait_for_revision(2)["ok"]
    assert read_dataset(run.first, "x") == [0, 1]
    assert not control.wait_for_status(lambda status: status.get("superseded"))["superseded"][0]["ok"]


def test_records_deleted_before_their_audit_are_reported(broker, control, writers, topic):
    writer = writers(**SHORT_INTERVALS)
    run = Run(broker, control, topic)
    control.wait_for_status(lambda status: status["audits"] == 1)
    writer.stop()

    run.send(2)
    broker.delete_records(topic, before=3)
    writer.start()

    failed = run.wait_for_revision(2)
    assert (failed["ok"], "cannot tell whether late data" in failed["message"]) == (False, True)


def test_revision_replaces_no_file(broker, control, writers, topic, output):
    writers(**SHORT_INTERVALS)
    run = Run(broker, control, topic)
    (output / "raw/run.rev2.nxs").write_text("another file")

    run.send(2)

    failed = run.wait_for_revision(2)
    assert (failed["ok"], "file exists" in failed["message"]) == (False, True)
    assert (output / "raw/run.rev2.nxs").read_text() == "another file"
