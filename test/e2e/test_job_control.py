"""Slots, the pool's membership, waiting starts, and commands under faults."""

import os
import time
from pathlib import Path

import pytest

from support.clock import MS, now_ms, past_window
from support.control import new_id
from support.jobs import SHORT_INTERVALS, get_checkpoint_time_ns
from support.messages import f144
from support.structure import entry, stream
from support.written import read_dataset


def send_start(control, **keys):
    job_id = new_id()
    start = {"cmd": "start", "job_id": job_id, "file_name": f"{job_id}.nxs", "nexus_structure": entry()}
    control.send(start | keys, control.pool_topic)
    return job_id


def describe_members(broker, group):
    return broker.admin.describe_consumer_groups([group])[group].result().members


def test_full_writer_stays_in_the_group_without_partitions(broker, control, writers):
    """An empty group would delay the next join by group.initial.rebalance.delay.ms."""
    writers(max_jobs=1, **SHORT_INTERVALS)

    def wait_for_member(has_partitions):
        def find_member():
            members = describe_members(broker, control.pool_group)
            return [m.member_id for m in members if bool(m.assignment.topic_partitions) == has_partitions]

        return control.wait(find_member, f"a member with has_partitions={has_partitions}")

    member_ids = wait_for_member(True)
    for _ in range(3):
        job = control.start(entry())
        assert wait_for_member(False) == member_ids
        control.stop(job)
        control.wait_for_success(job)
        assert wait_for_member(True) == member_ids


def test_jobs_that_wait_for_late_messages_hold_no_slot(broker, control, writers, topic):
    writers(max_jobs=4, time_after_stop="1h")
    first_start = now_ms() - 10_000
    structure = entry(stream("x", "f144", topic))
    broker.send(topic, *(f144("x", (first_start + 500 * n) * MS, n) for n in range(20)))

    starts = [first_start + 500 * n for n in range(20)]
    jobs = [send_start(control, nexus_structure=structure, start_time=t, stop_time=t + 499) for t in starts]

    assert [control.wait_for_answer(job_id=job)["code"] for job in jobs] == [201] * 20
    status = control.wait_for_status(
        lambda status: [job["state"] for job in status["jobs"]] == ["draining"] * 20
    )
    assert status["waiting"] == []


def test_job_whose_stop_moves_later_holds_a_slot_again(control, writers):
    writers(max_jobs=1, time_after_stop="1h")
    extended = control.start(entry(), start_time=now_ms() - 1000, stop_time=now_ms())
    control.stop(control.start(entry()))
    control.stop(extended, stop_time=now_ms() + 3_600_000)

    waiting = send_start(control)

    control.wait_for_status(lambda status: status["waiting"])
    control.wait_for_status()
    assert control.list_reports("answer", job_id=waiting) == []


def test_status_lists_the_waiting_starts(control, writers):
    writer = writers(max_jobs=1, **SHORT_INTERVALS)
    running = control.start(entry())
    sent_after = now_ms()
    waiting = [send_start(control) for _ in range(2)]

    def list_waiting(status):
        return [start["job_id"] for start in status["waiting"]]

    first = control.wait_for_status(lambda status: list_waiting(status) == waiting)["waiting"][0]
    assert first["file_name"] == f"{waiting[0]}.nxs"
    assert sent_after <= first["sent_time"] <= now_ms()
    assert writer.stop() == 0
    writer.start()
    control.wait_for_status(lambda status: list_waiting(status) == waiting)
    control.stop(running)
    control.wait_for_status(lambda status: list_waiting(status) == waiting[1:])


@pytest.mark.large_messages
def test_large_start_and_switch_that_wait_are_read_again(control, writers):
    writers(max_jobs=1, **SHORT_INTERVALS)
    start, stop = past_window()
    running, metadata = control.start(entry()), {"padding": "x" * 100_000}
    waiting = send_start(control, start_time=start, metadata=metadata)
    switch = {"new_job_id": "next", "file_name": "next.nxs", "switch_time": start + 1, "stop_time": stop}
    control.send({"cmd": "switch", "job_id": waiting, "metadata": metadata | {"n": 2}} | switch)
    control.wait_for_status(lambda status: status["waiting"])

    control.stop(running)

    assert control.wait_for_success(waiting)["metadata"] == metadata
    assert control.wait_for_success("next")["metadata"] == metadata | {"n": 2}


def test_writers_with_separate_directories_send_no_404_for_each_others_jobs(control, writers, tmp_path):
    writers(hdf_output_prefix=tmp_path / "first", max_jobs=1, **SHORT_INTERVALS)
    job = control.start(entry())
    writers(hdf_output_prefix=tmp_path / "second")

    control.stop(job, stop_time=now_ms() + 3_600_000)
    control.stop(job)
    control.wait_for_success(job)

    assert control.send_request("stop", job_id="unknown")["code"] == 404
    assert [answer["code"] for answer in control.list_reports("answer", job_id=job)] == [201] * 3


def test_commands_on_a_new_partition_are_handled(broker, control, writer):
    job = control.start(entry())
    broker.add_partitions(control.command_topic, 2)

    broker.send(control.command_topic, f'{{"cmd": "stop", "job_id": "{job}"}}'.encode(), partition=1)

    control.wait_for_success(job)


def test_recreated_pool_and_control_topics_are_read_from_their_start(broker, control, writers):
    pool_topic, control_topic = broker.create_topic("pool"), broker.create_topic("control")
    writer = writers(job_pool_topic=pool_topic, **SHORT_INTERVALS)

    def run_job():
        job = control.send_pl72(entry(), pool_topic, control_topic=control_topic)
        control.wait_for_answer(job_id=job)
        control.send_6s4t(job, control_topic)
        control.wait_for_success(job)

    run_job(), run_job()
    for topic in pool_topic, control_topic:
        broker.recreate_topic(topic)
    run_job(), run_job()

    assert writer.stop() == 0
    waiting = control.send_pl72(entry(), pool_topic)
    writer.start()
    assert control.wait_for_answer(job_id=waiting)["code"] == 201
    assert len(control.list_reports("answer", cmd="start")) == 5


def test_stop_is_applied_on_a_full_disk(broker, control, writers, topic, disk):
    writers(**disk.flags)
    start = now_ms()
    broker.send(topic, f144("x", start * MS, 1.0))
    job = control.start(entry(stream("x", "f144", topic)), start_time=start)
    control.wait_for_job(job, lambda job: any(counts["written"] for counts in job["streams"]))
    filler_file = disk.directory / "ballast"
    with pytest.raises(OSError, match="No space"), filler_file.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))

    stop = now_ms()
    assert control.stop(job, stop_time=stop)["code"] == 201

    control.wait_for_finished(job)
    filler_file.unlink()
    (finished,) = control.wait(lambda: control.list_reports("finished", job_id=job, ok=True)[-1:], "success")
    assert finished["stop_time"] == stop
    assert read_dataset(finished | {"path": disk.directory / finished["file_name"]}, "x") == [1.0]


def test_blocked_disk_write_stops_neither_status_nor_other_jobs(control, writer, output):
    """A FIFO in place of the record's temporary file blocks the next save of that record."""
    blocked = control.start(entry())
    (record,) = output.glob(".nxwriter/jobs/*/*/record.json")
    control.wait(lambda: "unanswered" not in record.read_text(), "the answer to be acknowledged")
    os.mkfifo(f"{record}.{writer.process.pid}.tmp")

    control.send({"cmd": "stop", "job_id": blocked, "stop_time": (stop := now_ms() + 3_600_000)})

    control.wait_for_job(blocked, lambda job: job["stop_time"] == stop)
    assert control.send_request("stop", job_id="unknown")["code"] == 404
    control.run_job(entry(), *past_window())
    assert control.list_reports("answer", cmd="stop", job_id=blocked) == []


@pytest.mark.chaos
def test_slow_crash_loop_fails_the_job(control, writers, output, topic):
    """The loop spans a full minute, so that no measure of elapsed time can pass for progress."""
    writer = writers(**SHORT_INTERVALS)
    job = control.start(entry(stream("log", "f144", topic, dtype="double")))
    control.wait(lambda: get_checkpoint_time_ns(output, job), "a checkpoint")

    crash_count = 0
    while not control.list_reports("finished") and crash_count < 7:
        time.sleep(15)
        writer.restart()
        crash_count += 1
        control.wait_for_status(lambda status: not any(job["state"] == "starting" for job in status["jobs"]))

    finished = control.wait_for_finished(job, timeout=1)
    assert (finished["ok"], "writer crashed" in finished["message"]) == (False, True)
    assert Path(finished["path"]).exists()
