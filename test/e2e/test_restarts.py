"""Jobs resume after a restart, crash or takeover of their writer."""

import json
import os
import shutil
import time
from pathlib import Path
from signal import Signals

import h5py
import pytest

from support.clock import wait_until
from support.control import new_id
from support.instrument import Instrument
from support.jobs import (
    SHORT_INTERVALS,
    assert_consistent,
    find_job_file,
    get_checkpoint_time_ns,
    get_rebuild_warning,
    start_checkpointed_job,
    stop_and_verify_job,
    wait_for_checkpoint,
)
from support.nexus import open_live, read_values
from support.structure import entry, stream
from support.writer import nxwriter


@pytest.fixture
def instrument(broker):
    return Instrument(broker, events=200)


@pytest.fixture
def writer(writers):
    return writers(**SHORT_INTERVALS)


def list_file_names(output):
    return sorted(path.name for path in output.iterdir() if path.is_file())


def test_job_resumes_after_each_signal(control, writer, instrument, output):
    job = start_checkpointed_job(writer, instrument)
    for number in Signals.SIGTERM, Signals.SIGKILL, Signals.SIGINT:
        saved = instrument.tick(5)
        wait_for_checkpoint(writer, job, instrument)
        code = writer.stop(number)
        if number != Signals.SIGKILL:
            assert code == 0
            assert_consistent(output / f"{job}.nxs", saved)
        instrument.tick(5)
        writer.start()

    assert not get_rebuild_warning(stop_and_verify_job(control, instrument, job))
    assert len(control.list_reports("answer", cmd="start")) == len(control.list_reports("finished")) == 1
    assert list_file_names(output) == [f"{job}.nxs"]


def test_flatbuffer_job_ends_with_its_wrdn(control, writer, instrument):
    job = control.send_pl72(instrument.structure, start_time=instrument.tick())
    control.wait_for_answ(job)
    wait_for_checkpoint(writer, job, instrument)
    writer.kill()
    stop = control.send_6s4t(job, stop_time=instrument.tick(5))
    instrument.tick(5)
    writer.start()

    assert not control.wait_for_wrdn(job).error_encountered
    assert control.wait_for_answ(stop).status_code == 201
    instrument.assert_complete(control.wait_for_finished(job))


def test_commands_sent_meanwhile_are_applied_and_old_ones_are_not(control, writers, instrument, output):
    writer = writers(service_name="named", **SHORT_INTERVALS)
    done = [
        control.start({"children": []}, start_time=1, stop_time=2, **to)
        for to in ({}, {"service_id": "named"})
    ]
    for job in done:
        Path(control.wait_for_success(job)["path"]).unlink()
    first = start_checkpointed_job(writer, instrument)
    writer.kill()

    second, pooled, addressed = new_id(), new_id(), new_id()
    start = {"cmd": "start", "nexus_structure": instrument.structure, "start_time": instrument.tick(5)}
    switch = {"new_job_id": second, "file_name": "second.nxs", "switch_time": instrument.tick(5)}
    control.send({"cmd": "switch", "job_id": first} | switch)
    control.send(start | {"job_id": pooled, "file_name": "pooled.nxs"}, control.pool_topic)
    control.send(start | {"job_id": addressed, "file_name": "addressed.nxs", "service_id": "named"})
    for job in second, pooled, addressed:
        control.send({"cmd": "stop", "job_id": job, "stop_time": instrument.tick(5)})
    instrument.tick(5)
    writer.start()

    for job in first, second, pooled, addressed:
        instrument.assert_complete(control.wait_for_finished(job), switched=job == first)
    assert control.send_request("stop", job_id="last in line")["code"] == 404
    answers = [(a["cmd"], a["job_id"], a["code"]) for a in control.list_reports("answer")[:-1]]
    assert sorted(answers) == sorted(
        [("start", job, 201) for job in (*done, first, pooled, addressed)]
        + [("switch", first, 201)]
        + [("stop", job, 201) for job in (second, pooled, addressed)]
    )
    assert list_file_names(output) == sorted([f"{first}.nxs", "second.nxs", "pooled.nxs", "addressed.nxs"])


def test_sighup_exits_once_idle(control, writer, instrument):
    job = start_checkpointed_job(writer, instrument)
    writer.signal(Signals.SIGHUP)
    wait_for_checkpoint(writer, job, instrument)
    stop_and_verify_job(control, instrument, job)
    assert writer.wait() == 0


def truncate_journal(output, job):
    os.truncate(find_job_file(output, job, "journal"), 7)


def remove_journal(output, job):
    for name in "journal.new", "journal":
        find_job_file(output, job, "journal").with_name(name).unlink(missing_ok=True)


def truncate_file(output, job):
    os.truncate(output / f"{job}.nxs", 3000)


def test_externally_damaged_file_is_kept_and_rebuilt(control, writer, instrument, output):
    reasons = {
        truncate_journal: "the journal is corrupt",
        remove_journal: "the file has no journal",
        truncate_file: "the file has 3000 bytes",
    }
    jobs = {damage: start_checkpointed_job(writer, instrument) for damage in reasons}
    writer.kill()
    for damage, job in jobs.items():
        damage(output, job)
    writer.start()

    for damage, job in jobs.items():
        finished = stop_and_verify_job(control, instrument, job)
        assert reasons[damage] in get_rebuild_warning(finished)
        assert any(f"{job}.nxs.damaged" in warning for warning in finished["warnings"])
    assert list_file_names(output) == sorted(
        f"{job}.nxs{suffix}" for job in jobs.values() for suffix in ("", ".damaged")
    )


def test_file_that_took_the_name_is_not_modified(control, writer, instrument, output):
    job = start_checkpointed_job(writer, instrument)
    writer.kill()
    path = output / f"{job}.nxs"
    path.unlink()
    path.write_text("somebody else's")  # many file systems give it the same inode
    writer.start()

    finished = control.wait_for_finished(job)
    assert (finished["ok"], "file exists" in finished["message"]) == (False, True)
    assert path.read_text() == "somebody else's"


@pytest.mark.parametrize("loss", ["records", "topic"])
def test_rebuild_fails_if_kafka_has_deleted_records(broker, control, writer, instrument, output, loss):
    job = start_checkpointed_job(writer, instrument)
    saved = instrument.sent_until
    wait_for_checkpoint(writer, job, instrument)
    writer.kill()
    truncate_journal(output, job)
    if loss == "records":
        broker.delete_records(instrument.frames, before=10)
    else:
        broker.recreate_topic(instrument.frames)
    control.send({"cmd": "stop", "job_id": job})
    writer.start()

    finished = control.wait_for_finished(job)
    assert (finished["ok"], instrument.frames in finished["message"]) == (False, True)
    assert any(f"{job}.nxs.damaged" in warning for warning in finished["warnings"])
    assert nxwriter("recover", output / f"{job}.nxs.damaged").returncode == 0
    assert_consistent(output / f"{job}.nxs.damaged", saved)


def test_job_that_crashes_repeatedly_is_given_up_and_others_are_not(
    control, writer, instrument, output, topic
):
    healthy_job = start_checkpointed_job(writer, instrument)
    crashing_job = control.start(entry(stream("log", "f144", topic, dtype="double")))
    restart_time_ns = 0

    def is_running():
        return get_checkpoint_time_ns(output, crashing_job) > restart_time_ns

    with instrument.run_in_background():
        for _ in range(20):
            control.wait(lambda: is_running() or control.list_reports("finished"), "the job")
            if control.list_reports("finished"):
                break
            writer.kill()
            restart_time_ns = time.time_ns()
            writer.start(wait=False)

    finished = control.wait_for_finished(crashing_job)
    assert (finished["ok"], "the writer crashed 5 times" in finished["message"]) == (False, True)
    assert any(line["level"] == "error" for line in map(json.loads, writer.read_log().splitlines()))
    with h5py.File(finished["path"]) as file:
        assert "value" in file["entry/log"]
    stop_and_verify_job(control, instrument, healthy_job)


def test_another_writer_takes_over(control, writers, writer, instrument):
    job = start_checkpointed_job(writer, instrument)
    other = writers(**SHORT_INTERVALS)
    wait_for_checkpoint(writer, job, instrument)
    assert not control.wait_for_status(lambda status: status["service_id"] == other.service_id)["jobs"]
    writer.kill()

    finished = stop_and_verify_job(control, instrument, job)
    assert (finished["service_id"], get_rebuild_warning(finished)) == (other.service_id, "")


def test_frozen_writer_that_continues_has_lost_its_job(control, writers, writer, instrument, output):
    job = start_checkpointed_job(writer, instrument)
    writer.signal(Signals.SIGSTOP)
    other = writers(takeover_after="2s", **SHORT_INTERVALS)
    instrument.tick(20)
    wait_for_checkpoint(other, job, instrument)
    instrument.tick(20)
    writer.signal(Signals.SIGCONT)
    wait_until(lambda: "taken the job over" in writer.read_log(), "the first writer to notice")

    finished = stop_and_verify_job(control, instrument, job)
    assert finished["service_id"] == other.service_id
    assert not get_rebuild_warning(finished)
    assert len(control.list_reports("finished")) == 1
    assert list_file_names(output) == [f"{job}.nxs"]
    writer.check_alive()


def test_frozen_writer_that_continues_leaves_the_finished_file_unchanged(
    control, writers, writer, instrument
):
    job = start_checkpointed_job(writer, instrument)
    with instrument.run_in_background(per_second=100):
        started_ns = time.time_ns()
        wait_until(lambda: get_checkpoint_time_ns(writer.output, job) > started_ns, "a checkpoint")
        writer.signal(Signals.SIGSTOP)
    writers(takeover_after="2s", **SHORT_INTERVALS)
    path = Path(stop_and_verify_job(control, instrument, job)["path"])
    contents = path.read_bytes()
    writer.signal(Signals.SIGCONT)
    wait_until(lambda: "taken the job over" in writer.read_log(), "the first writer to notice")

    assert path.read_bytes() == contents
    assert len(control.list_reports("finished")) == 1


def test_recover(control, writer, instrument, output, tmp_path):
    job, saved = start_checkpointed_job(writer, instrument), instrument.sent_until
    wait_for_checkpoint(writer, job, instrument)
    path = output / f"{job}.nxs"
    refused = nxwriter("recover", path)
    assert (refused.returncode, "a running writer has the job" in refused.stderr) == (1, True)
    writer.kill()
    with pytest.raises(OSError, match="open"):
        h5py.File(path)

    for file, outcome in {shutil.copy2(path, tmp_path): "rows that all", path: "last checkpoint"}.items():
        assert outcome in nxwriter("recover", file).stdout
        assert_consistent(file, saved)
        assert "unchanged" in nxwriter("recover", file).stdout
    (tmp_path / "text").write_text("no HDF5")
    os.utime(tmp_path / "text", (0, 0))
    assert nxwriter("recover", tmp_path / "text").returncode == 1

    writer.start()
    assert not get_rebuild_warning(stop_and_verify_job(control, instrument, job))


def test_attached_reader_causes_no_failure(control, writer, instrument, output):
    job = start_checkpointed_job(writer, instrument)
    with open_live(output / f"{job}.nxs") as live:
        seen = read_values(live["entry/motor/time"])
        for number in Signals.SIGKILL, Signals.SIGTERM:
            writer.restart(number)
            wait_for_checkpoint(writer, job, instrument)
        control.stop(job, stop_time=instrument.tick(5))
        finished = control.wait_for_finished(job)

    instrument.assert_complete(finished)
    assert not get_rebuild_warning(finished)
    with h5py.File(finished["path"]) as file:
        assert set(seen) < set(read_values(file["entry/motor/time"]))
