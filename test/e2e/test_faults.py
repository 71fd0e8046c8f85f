"""Brokers and disks fail under a job."""

import os
import time
from signal import Signals

import h5py
import numpy as np
import pytest

from support.clock import MS, now_ms, past_window, sleep_until
from support.control import Control
from support.instrument import Instrument
from support.jobs import (
    SHORT_INTERVALS,
    assert_equals_undisturbed_run,
    get_rebuild_warning,
    start_checkpointed_job,
    wait_for_checkpoint,
)
from support.messages import ad00, f144
from support.nexus import read_values
from support.structure import entry, stream

MIB = 1 << 20


@pytest.mark.parametrize("outage", [3, pytest.param(150, marks=pytest.mark.chaos)])
def test_outage_across_the_stop_loses_nothing(clusters, writers, outage):
    cluster = clusters()
    broker, control = cluster.broker, Control(cluster.broker)
    instrument, truncated_topic = Instrument(broker, events=200), broker.create_topic()
    writer = writers(
        control=control, **SHORT_INTERVALS | {"time_after_stop": "8s", "kafka_error_timeout": "1s"}
    )
    job = start_checkpointed_job(writer, instrument)
    start = now_ms()
    for i in range(10):
        broker.send(truncated_topic, f144("log", (start + i) * MS, i))
    truncated = control.start(entry(stream("log", "f144", truncated_topic)), start_time=start)
    control.wait_for_job(truncated, lambda job: job["topics"] and job["topics"][0]["messages"] == 10)
    stop = now_ms() + 2000
    for each in job, truncated:
        control.stop(each, stop_time=stop)

    cluster.kill()
    (segment,) = (cluster.directory / f"1/data/{truncated_topic}-0").glob("*.log")
    os.truncate(segment, segment.stat().st_size // 2)
    while now_ms() < stop + 500:  # these wait in the producer
        instrument.tick(flush=False)
        time.sleep(0.05)
    assert writer.stop() == 0
    writer.start(wait=False)
    sleep_until(stop + outage * 1000)
    cluster.start()
    instrument.tick()

    finished = control.wait_for_finished(job)
    instrument.assert_complete(finished)
    assert any("Kafka was unreachable" in warning for warning in finished["warnings"])
    assert_equals_undisturbed_run(control, instrument, finished)
    finished = control.wait_for_finished(truncated)
    assert not finished["ok"]
    assert "a gap: the log was truncated from offset 10 to " in finished["message"]


@pytest.mark.chaos
@pytest.mark.parametrize("nodes", [1, 3])
def test_restarts_and_leader_changes_lose_nothing(clusters, writers, nodes):
    cluster = clusters(nodes=nodes)
    broker, control = cluster.broker, Control(cluster.broker)
    instrument = Instrument(broker)
    writers(control=control, time_after_stop=None)
    with instrument.run_in_background():
        job = control.start(instrument.structure, start_time=instrument.wait_for_tick())
        for end_node in cluster.stop, cluster.kill:
            instrument.wait_for_tick(after=now_ms() + 2000)
            leader = broker.find_leader(instrument.events)
            end_node(leader)
            if nodes > 1:
                instrument.wait_for_tick(after=now_ms() + 2000)
                assert broker.find_leader(instrument.events) != leader
            cluster.start()
            broker.wait_for_replicas()
        stop = now_ms() + 4000
        control.stop(job, stop_time=stop)
        with cluster.freeze(broker.find_leader(instrument.events)):
            sleep_until(stop + 20_000)
            if nodes > 1:
                control.wait_for_finished(job)
        finished = control.wait_for_finished(job)

    instrument.assert_complete(finished)
    assert_equals_undisturbed_run(control, instrument, finished)


def test_records_lost_to_retention_are_a_gap(broker, control, writers):
    instrument, writer = Instrument(broker, events=10), writers(**SHORT_INTERVALS)
    job = start_checkpointed_job(writer, instrument)
    writer.stop()
    instrument.tick(10)
    last = broker.get_end_offset(instrument.frames) - 1
    broker.delete_records(instrument.frames, before=last)
    control.send({"cmd": "stop", "job_id": job})
    writer.start()

    finished = control.wait_for_finished(job)
    assert not finished["ok"]
    assert f'topic "{instrument.frames}" partition 0: a gap: offsets ' in finished["message"]
    assert f" to {last - 1} were deleted" in finished["message"]
    with h5py.File(finished["path"]) as file:
        assert file["entry/camera/time"][-1] == instrument.sent_until * MS


def send_frames(broker, topic, count):
    """Frames of 1 MiB, each filled with its number. Returns their window."""
    start, stop = past_window()
    for i in range(count):
        broker.send(topic, ad00("camera", (start + i) * MS, np.full((512, 1024), i + 1, np.uint16)))
    return {"start_time": start, "stop_time": stop}


def count_frames(path):
    with h5py.File(path) as file:
        frames = file["entry/camera"].get("value", [])
        assert all((frame == i + 1).all() for i, frame in enumerate(frames))
        assert len(read_values(file["entry/camera/time"])) == len(frames)
        return len(frames)


@pytest.mark.large_messages
def test_full_disk_stalls_a_job_until_space_is_freed(broker, control, writers, topic, disk):
    (disk.directory / "ballast").write_bytes(bytes(40 * MIB))
    instrument, window = Instrument(broker, events=10), send_frames(broker, topic, 30)
    writer = writers(**disk.flags)
    writer.output = disk.directory
    small = start_checkpointed_job(writer, instrument)
    camera = entry(stream("camera", "ad00", topic))

    large = control.send_pl72(camera, **window)
    stalled = control.wait_for_finished(large)
    assert (stalled["ok"], "no space left on device" in stalled["message"]) == (False, True)
    assert control.wait_for_wrdn(large).error_encountered
    assert count_frames(disk.directory / stalled["file_name"]) < 30
    wait_for_checkpoint(writer, small, instrument)
    control.stop(small, stop_time=instrument.tick())
    instrument.assert_complete(control.wait_for_finished(small) | {"path": disk.directory / f"{small}.nxs"})

    writer.restart(Signals.SIGKILL)
    assert not control.wait_for_status()["jobs"]
    (disk.directory / "ballast").unlink()
    (finished,) = control.wait(lambda: control.list_reports("finished", job_id=large)[1:], "the job to go on")
    assert (
        finished["ok"],
        get_rebuild_warning(finished),
        count_frames(disk.directory / finished["file_name"]),
    ) == (
        True,
        "",
        30,
    )
    control.wait_for_status()
    assert [schema for schema, _ in control.list_ess_messages()].count("wrdn") == 1


@pytest.mark.large_messages
def test_job_that_waits_for_disk_space_can_be_aborted(broker, control, writers, topic, disk):
    (disk.directory / "ballast").write_bytes(bytes(56 * MIB))
    writers(**disk.flags)
    job = control.start(entry(stream("camera", "ad00", topic)), **send_frames(broker, topic, 10))
    assert not control.wait_for_finished(job)["ok"]

    control.stop(job, abort=True)
    control.wait(lambda: not any((disk.directory / ".nxwriter/jobs").iterdir()), "the job to end")
    last = control.wait(lambda: control.list_reports("finished")[1:], "the last report")[-1]
    assert (last["ok"], "aborted" in last["message"]) == (False, True)
    assert count_frames(disk.directory / last["file_name"]) < 10


@pytest.mark.large_messages
def test_failed_write_is_never_followed_by_success(broker, control, writers, topic):
    writers(wrapper=["prlimit", f"--fsize={4 * MIB}"], **SHORT_INTERVALS)
    job = control.start(entry(stream("camera", "ad00", topic)), **send_frames(broker, topic, 8))

    finished = control.wait_for_finished(job)
    assert (finished["ok"], "file too large" in finished["message"]) == (False, True)
    control.run_job(entry(stream("log", "f144", topic)), *past_window())
    assert len(control.list_reports("finished", job_id=job)) == 1
