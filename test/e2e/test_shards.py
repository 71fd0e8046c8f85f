"""Several writers share one run, which has the contents and the report that one writer gives it."""

import json
import time
from contextlib import suppress
from pathlib import Path
from signal import Signals

import h5py
import numpy as np
import pytest
import streaming_data_types as ess

from support.clock import MS, now_ms, wait_until
from support.control import Control, get_stream_counts
from support.instrument import Instrument, assert_same_file
from support.jobs import SHORT_INTERVALS, assert_equals_undisturbed_run, read_job_record
from support.messages import Message, Pulse, ad00, ev44, f144
from support.nexus import assert_events
from support.structure import entry, stream
from support.writer import nxwriter


def build_frame(time_ms, frame_id):
    pixels = np.full((60, 50), frame_id, np.uint16)
    return Message(ess.serialise_ad00("camera", frame_id, time_ms * MS, pixels), time_ms * MS)


def read_shard_records(output):
    records = []
    for path in output.glob(".nxwriter/shards/*/*/record.json"):
        with suppress(FileNotFoundError):
            records.append(json.loads(path.read_text()))
    return records


def wait_for_shards(control, job):
    """Returns the job's status once all its shards are writing."""
    return control.wait_for_job(
        job, lambda status: {shard["state"] for shard in status["shards"]} == {"writing"}
    )


def wait_for_cleanup(output):
    wait_until(lambda: not list(output.glob(".nxwriter/shard*/*")), "the shards to be deleted")


@pytest.fixture
def spread_run(broker):
    """A camera on four partitions, with a pause and a dropped frame, and pulses of two messages."""
    frames, events, rng = (
        broker.create_topic("frames", 4),
        broker.create_topic("events", 3),
        np.random.default_rng(17),
    )
    start = now_ms() - 60_000
    for number in range(80):
        time_ms = start + 400 * number
        if not 40 <= number < 65 and number != 7:
            broker.send(frames, build_frame(time_ms, number), partition=number % 4, flush=False)
        for partition in (0, 1):
            pulse = Pulse.random(rng, time_ms * MS, rng.integers(1, 5000))
            broker.send(events, ev44("bank", pulse), partition=partition, flush=False)
        broker.send(
            events, f144("bank", time_ms * MS, number), ev44("monitor", pulse), partition=2, flush=False
        )
    broker.send(frames, build_frame(start, 0), partition=3)
    structure = entry(
        stream("camera", "ad00", frames, max_silence="11s", required=True),
        stream("bank", "ev44", events, max_silence="1s"),
        stream("monitor", "ev44", events, required=True),
        stream("absent", "ev44", events),
        stream("voltage", "f144", events, "bank"),
    )
    return structure, start, start + 400 * 78


def test_contents_and_report_are_the_same_for_any_shard_count(broker, control, writers, spread_run, output):
    writers(max_jobs=1, **SHORT_INTERVALS)
    single = control.run_job(*spread_run)
    assert len(get_stream_counts(single, "/entry/camera")["gaps"]) == 1

    for shard_count, max_bytes in ((2, 0), (3, "1MiB"), (4, 0)):
        finished = control.run_job(*spread_run, shards=shard_count, max_data_file_size=max_bytes)

        assert_same_file(finished["path"], single["path"])
        assert (finished["streams"], finished["warnings"]) == (single["streams"], single["warnings"])
        assert sorted(map(str, finished["offsets"])) == sorted(map(str, single["offsets"]))
        verified = nxwriter("verify", finished["path"], "--brokers", broker.address)
        assert verified.returncode == 0, verified.stdout + verified.stderr
        shards = {Path(each["path"]).name.split("-")[-2] for each in finished["data_files"]}
        assert shards == {str(number + 1) for number in range(shard_count)}
        for kind in ("answer", "finished"):
            assert len(control.list_reports(kind, job_id=finished["job_id"])) == 1
    wait_for_cleanup(output)


def test_write_runs_shards_locally_and_judges_whole_streams(broker, spread_run, tmp_path):
    structure, start, stop = spread_run
    camera, _, _, absent, _ = (
        group["children"][0]["config"] for group in structure["children"][0]["children"]
    )
    camera["max_silence"], absent["required"] = "9s", True
    (tmp_path / "structure.json").write_text(json.dumps(structure))
    flags = ["--brokers", broker.address, "--from", start, "--to", stop, "--json"]

    single, sharded = (
        json.loads(
            nxwriter(
                "write", "structure.json", *flags, "-o", f"{n}.nxs", f"--shards={n}", cwd=tmp_path
            ).stdout
        )
        for n in (1, 4)
    )

    assert_same_file(tmp_path / "4.nxs", tmp_path / "1.nxs")
    assert (sharded["ok"], sharded["message"]) == (False, single["message"])
    assert "max_silence=9s" in sharded["message"]
    assert "required" in sharded["message"]
    assert (len(sharded["data_files"]), list(tmp_path.glob(".*"))) == (4, [])


def test_thousands_of_alternating_pulses_are_joined_through_nested_datasets(broker, tmp_path):
    topic, rng, start = broker.create_topic("events", 2), np.random.default_rng(3), now_ms() - 600_000
    pulses = [
        Pulse.random(rng, (start + n) * MS, 3 if 900 < n < 1500 else rng.integers(0, 9)) for n in range(4000)
    ]
    for n, pulse in enumerate(pulses):
        broker.send(topic, ev44("bank", pulse), partition=n % 2, flush=False)
    broker.flush()
    (tmp_path / "bank.json").write_text(json.dumps(entry(stream("bank", "ev44", topic))))
    flags = ["--brokers", broker.address, "--from", start, "--to", start + 4000, "--shards=2"]

    assert nxwriter("write", tmp_path / "bank.json", *flags, "-o", tmp_path / "run/a.nxs").returncode == 0

    path = (tmp_path / "run").rename(tmp_path / "moved") / "a.nxs"
    with h5py.File(path) as file:
        assert_events(file["entry/bank"], pulses)
        assert 1 < len(file["entry/bank/event_id"].virtual_sources()) < 10
    verified = nxwriter("verify", path, "--brokers", broker.address)
    assert verified.returncode == 0, verified.stdout + verified.stderr
    (tmp_path / "moved/a.data-2-000001.nxs").unlink()
    assert "a.data-2-000001.nxs" in nxwriter("verify", path).stdout


def test_shards_spread_over_the_pool_and_follow_switch_stop_and_revision(broker, writers, output):
    control = Control(broker, pool_partitions=1)
    pool = [writers(control=control, max_jobs=1, **SHORT_INTERVALS) for _ in range(3)]
    service_ids, instrument = {writer.service_id for writer in pool}, Instrument(broker)
    job = control.start(instrument.structure, start_time=instrument.tick(), shards=3)

    assert {shard["service_id"] for shard in wait_for_shards(control, job)["shards"]} == service_ids
    instrument.tick(10)
    status = control.wait_for_job(
        job, lambda status: get_stream_counts(status, "/entry/bank")["written"] == 11
    )
    assert {topic["name"] for topic in status["topics"]} == {
        instrument.logs,
        instrument.events,
        instrument.frames,
    }
    shown = nxwriter(
        "status", "--brokers", broker.address, "--command-status-topic", control.command_topic
    ).stdout
    assert all(f"writing  {service_id}" in shown for service_id in service_ids), shown

    successor = control.switch(job, switch_time=instrument.tick(5) + 1)
    instrument.assert_complete(control.wait_for_finished(job), switched=True)
    assert {shard["service_id"] for shard in wait_for_shards(control, successor)["shards"]} == service_ids
    stop = instrument.tick(10)
    instrument.tick(10)
    control.stop(successor, stop_time=stop)
    first = control.wait_for_finished(successor)
    instrument.assert_complete(first)
    assert {each["service_id"] for each in first["data_files"]} == service_ids

    broker.send(
        instrument.frames, ad00("camera", stop * MS - 1, np.ones((32, 48), np.uint16)), kafka_ms=now_ms()
    )
    (second,) = control.wait(
        lambda: control.list_reports("finished", job_id=successor, revision=2), "a revision"
    )
    written = [get_stream_counts(each, "/entry/camera")["written"] for each in (first, second)]
    assert (second["ok"], written[1] - written[0], len(second["data_files"])) == (True, 1, 3)
    wait_for_cleanup(output)


def test_stop_can_be_moved_until_every_shard_is_complete(broker, control, writers, output):
    pool = [writers(**SHORT_INTERVALS) for _ in range(2)]
    instrument = Instrument(broker)
    job = control.start(
        instrument.structure, start_time=instrument.tick(), shards=2, service_id=pool[0].service_id
    )
    wait_for_shards(control, job)
    pool[1].signal(Signals.SIGSTOP)
    control.stop(job, stop_time=instrument.tick(5))
    instrument.tick(5)
    statuses = lambda: map(Path.read_text, output.glob(".nxwriter/shards/*/*/status.json"))  # noqa: E731
    wait_until(
        lambda: any(json.loads(text)["state"]["is_complete"] for text in statuses()), "a complete shard"
    )

    control.stop(job, stop_time=instrument.tick(5))
    pool[1].signal(Signals.SIGCONT)

    finished = control.wait_for_finished(job)
    assert finished["stop_time"] == instrument.sent_until
    instrument.assert_complete(finished)


def test_abort_keeps_what_the_shards_have_written(broker, control, writers, output):
    writers(shards=2, **SHORT_INTERVALS)
    instrument = Instrument(broker)
    job = control.start(instrument.structure, start_time=instrument.tick())
    instrument.tick(9)
    control.wait_for_job(job, lambda status: get_stream_counts(status, "/entry/bank")["written"] == 10)

    control.stop(job, abort=True)

    finished = control.wait_for_finished(job)
    assert (finished["ok"], finished["message"]) == (False, "aborted")
    with h5py.File(finished["path"]) as file:
        assert len(file["entry/bank/event_time_zero"]) == 10
        assert file["entry/bank/event_id"][()].min() > 0
    wait_for_cleanup(output)


def test_dead_writers_shard_is_taken_over(broker, control, writers, output):
    pool = [writers(**SHORT_INTERVALS) for _ in range(2)]
    instrument = Instrument(broker)
    job = control.start(
        instrument.structure, start_time=instrument.tick(), shards=2, service_id=pool[0].service_id
    )
    wait_for_shards(control, job)
    instrument.tick(20)
    control.wait_for_job(job, lambda status: get_stream_counts(status, "/entry/bank")["written"] == 21)

    pool[1].kill()
    control.stop(job, stop_time=instrument.tick(20))

    instrument.assert_complete(control.wait_for_finished(job))
    assert "resuming from the last checkpoint" in pool[0].read_log()


STAGES = ("answered", "writing", "stopped", "sealed", "shard closed", "joining")


@pytest.mark.chaos
@pytest.mark.parametrize("victim", ["coordinator", "shard writer", "all"])
def test_kills_at_every_stage(broker, control, writers, output, victim):
    pool = [writers(max_data_file_size="1MiB", **SHORT_INTERVALS) for _ in range(3)]
    victims = {"coordinator": pool[:1], "shard writer": pool[1:2], "all": pool}[victim]
    instrument = Instrument(broker, events=10_000)

    def has_reached(stage, job):
        """Also true once the job has ended, because a stage may last for less than one poll."""
        shards = [shard for shard in read_shard_records(output) if shard["job_id"] == job]
        closed_count = sum("finished" in shard for shard in shards)
        if control.list_reports("finished", job_id=job) or closed_count == 3:
            return True
        return (stage == "shard closed" and closed_count > 0) or (
            stage == "sealed" and read_job_record(output, job).get("sealed")
        )

    for stage in STAGES:
        job = control.start(
            instrument.structure, start_time=instrument.tick(), shards=3, service_id=pool[0].service_id
        )
        if stage != "answered":
            wait_for_shards(control, job)
            instrument.tick(30)
        if stage not in STAGES[:2]:
            control.stop(job, stop_time=instrument.tick(10))
        while stage in STAGES[3:] and not has_reached(stage, job):
            time.sleep(0.001)
        for writer in victims:
            writer.kill()
        for writer in victims:
            writer.start()
        if stage in STAGES[:2]:
            control.stop(job, stop_time=instrument.tick(10))

        finished = control.wait_for_finished(job)
        instrument.assert_complete(finished)
        assert sorted(output.glob(f"{job}.data-*")) == sorted(
            Path(each["path"]) for each in finished["data_files"]
        ), stage
        assert_equals_undisturbed_run(control, instrument, finished)
        wait_for_cleanup(output)
