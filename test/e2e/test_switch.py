"""Switching files without a gap, several jobs at once, and commands that are early, late or repeated."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from threading import Event

import h5py
import numpy as np
import pytest

from support.broker import make_unique_name
from support.clock import MS, now_ms, past_window
from support.control import get_stream_counts, new_id
from support.messages import Pulse, ev44, f144
from support.structure import entry, mdat, stream
from support.written import assert_pulses, read_dataset, read_log_samples

TIME_AFTER_STOP_MS = 6000


class PulseProducer:
    """Sends pulses on whole milliseconds, so that switches fall on them, and a log beside them."""

    def __init__(self, broker, events):
        self.broker, self.events, self.topic = broker, events, broker.create_topic(partitions=4)
        self.structure = entry(stream("bank", "ev44", self.topic), stream("log", "f144", self.topic))
        self.producer, self.rng, self.pulses = broker.create_producer(), np.random.default_rng(3), []

    def send(self, times_ms):
        for first in range(0, len(times_ms), 5):
            pulses = [Pulse.random(self.rng, ms * MS, self.events) for ms in times_ms[first : first + 5]]
            self.pulses += pulses
            for message in (ev44("bank", *pulses), *(f144("log", p.time, p.time) for p in pulses)):
                self.producer.send(self.topic, message, partition=int(self.rng.integers(4)), flush=False)
        self.producer.flush()

    @contextmanager
    def run_in_background(self):
        def run():
            while not ended.wait(0.02):
                now = now_ms()  # on a busy machine it skips pulses, so that it does not lag
                self.send(range(max(self.pulses[-1].time // MS + 1, now - 25), now))
                assert now_ms() - now < TIME_AFTER_STOP_MS - 25, (
                    "the producer stalled for longer than --time-after-stop"
                )

        ended = Event()
        with ThreadPoolExecutor() as pool:
            sending = pool.submit(run)
            try:
                yield
            finally:
                ended.set()
            sending.result()

    def assert_each_sample_in_one_file(self, reports):
        """Each sample from the first start to the last stop is in the one file that it belongs in."""
        for old, new in pairwise(reports):
            assert old["stop_time"] == new["start_time"]
        for report in reports:
            start, end = report["start_time"] * MS, report["stop_time"] * MS + (report is reports[-1])
            inside = [pulse for pulse in self.pulses if start <= pulse.time < end]
            last = [pulse for pulse in self.pulses if pulse.time < start][-1:]
            assert_pulses(report, "bank", inside)
            assert read_log_samples(report, "log") == [(pulse.time, pulse.time) for pulse in last + inside]


def test_chain_of_switches_in_the_past_present_and_future(broker, control, writers):
    writers(max_jobs=1, time_after_stop=f"{TIME_AFTER_STOP_MS}ms", time_before_start="100ms")
    pulse_producer, start = PulseProducer(broker, events=20), now_ms() - 1000
    pulse_producer.send(range(start - 10, now_ms()))

    with pulse_producer.run_in_background():
        jobs, latest = [control.start(pulse_producer.structure, start_time=start)], start
        for n in range(50):
            if n % 3 == 0:
                time.sleep(max(0, latest + 2 - now_ms()) / 1000)
                jobs.append(control.switch(jobs[-1]))
                latest = now_ms()
            else:
                latest = latest + 1 if n % 3 == 1 else now_ms() + 50
                jobs.append(control.switch(jobs[-1], switch_time=latest))
        time.sleep(max(0, latest + 2 - now_ms()) / 1000)
        control.stop(jobs[-1])

    pulse_producer.assert_each_sample_in_one_file([control.wait_for_success(job) for job in jobs])


def test_switches_in_a_backlog_with_a_stop_at_once(broker, control, writers):
    writers(memory_budget="8MiB")
    pulse_producer, start = PulseProducer(broker, events=10_000), now_ms() - 60_000
    pulse_producer.send(range(start - 10, start + 1500))

    jobs = [control.start(pulse_producer.structure, start_time=start), new_id(), new_id()]
    for (old, new), at in zip(pairwise(jobs), (start + 502, start + 1003), strict=True):
        control.send(
            {"cmd": "switch", "job_id": old, "new_job_id": new, "file_name": f"{new}.nxs", "switch_time": at}
        )
    control.send({"cmd": "stop", "job_id": jobs[-1], "stop_time": start + 1400})

    reports = [control.wait_for_success(job) for job in jobs]
    assert [report["stop_time"] - start for report in reports] == [502, 1003, 1400]
    pulse_producer.assert_each_sample_in_one_file(reports)


def test_switch_removes_samples_after_its_time_and_may_change_the_structure(broker, control, writer, topic):
    start = now_ms() - 60_000
    broker.send(topic, *[f144(name, (start + n) * MS, n) for n in range(5) for name in "xy"])
    old = control.start(entry(stream("x", "f144", topic)), start_time=start)
    control.wait_for_job(old, lambda job: get_stream_counts(job, "/entry/x")["written"] == 5)

    structure = entry(stream("y", "f144", topic))
    new = control.switch(old, switch_time=start + 2, stop_time=start + 3, nexus_structure=structure)

    assert read_dataset(control.wait_for_success(old), "x") == [0, 1]
    assert read_dataset(control.wait_for_success(new), "y") == [1, 2, 3]


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("named", range(3))
def test_stop_before_a_switch_ends_all_its_jobs(broker, control, writers, topic, named, killed):
    writer, start, hour = writers(time_after_stop="3s"), now_ms() - 1000, 3_600_000
    broker.send(topic, *[f144("x", (start + n * hour) * MS, n) for n in range(3)])
    jobs = [control.start(entry(stream("x", "f144", topic, last_value="none")), start_time=start)]
    for n in 1, 2:
        jobs.append(control.switch(jobs[-1], switch_time=start + n * hour))

    assert "canceled" in control.stop(jobs[named])["message"]
    stopped = now_ms()
    if killed:
        writer.restart()
    assert control.stop(jobs[named])["code"] == 200
    assert control.send_request("stop", job_id=jobs[named], stop_time=start + 3 * hour)["code"] == 409
    later_switch = {"new_job_id": "d", "file_name": "d.nxs", "switch_time": start + 3 * hour}
    assert (
        control.send_request("switch", job_id=jobs[named], stop_time=start + 4 * hour, **later_switch)["code"]
        == 409
    )

    reports = [control.wait_for_success(job) for job in jobs]
    assert start < reports[0]["stop_time"] <= stopped
    assert read_dataset(reports[0], "x") == [0]
    assert [get_stream_counts(report, "/entry/x")["written"] for report in reports] == [1, 0, 0]


def test_stop_for_the_new_job_does_not_cancel_a_past_switch(broker, control, writers, topic):
    writers(time_after_stop="3s")
    start = now_ms() - 1000
    broker.send(topic, *[f144("x", (start + 100 * n) * MS, n) for n in range(5)])
    job = control.start(entry(stream("x", "f144", topic)), start_time=start)
    successor = control.switch(job)

    assert (
        "canceled" not in control.wait_for_answ(control.send_6s4t(successor, stop_time=start + 100)).message
    )
    assert read_dataset(control.wait_for_success(job), "x") == [0, 1, 2, 3, 4]


def test_only_the_same_switch_counts_as_a_repeat(control, writer):
    job = control.start(entry())
    first = {"job_id": job, "new_job_id": "b", "file_name": "b.nxs", "switch_time": now_ms() + 3_600_000}
    changes = [{}, {}, {"file_name": "c.nxs"}, {"switch_time": now_ms() + 60_000}]
    assert [control.send_request("switch", **first | change)["code"] for change in changes] == [
        201,
        200,
        409,
        409,
    ]
    control.stop(job)
    assert control.send_request("switch", **first)["code"] == 409


def test_job_stopped_before_its_start_warns(control, writer):
    job = control.start(entry(mdat()), start_time=now_ms() + 3_600_000)
    control.stop(job)

    report = control.wait_for_success(job)
    assert report["stop_time"] == report["start_time"]
    assert "before it began" in report["warnings"][0]
    with h5py.File(report["path"]) as file:
        assert file["entry/end_time"][()] == file["entry/start_time"][()]


def test_producer_whose_clock_is_fast_loses_nothing_at_a_switch(broker, control, writer, topic):
    start = now_ms() - 600_000
    pulses = [Pulse((start + 1000 * n) * MS, [n], [n]) for n in range(100)]
    for n, pulse in enumerate(pulses):
        sent = f144("x", pulse.time, n), ev44("bank", pulse)
        broker.send(topic, *sent, kafka_ms=pulse.time // MS - 40_000, flush=False)
    broker.flush()
    job = control.start(entry(stream("x", "f144", topic), stream("bank", "ev44", topic)), start_time=start)
    successor = control.switch(job, switch_time=start + 50_000, stop_time=start + 100_000)

    old, new = control.wait_for_success(job), control.wait_for_success(successor)
    assert (read_dataset(old, "x"), read_dataset(new, "x")) == (list(range(50)), list(range(49, 100)))
    assert_pulses(old, "bank", pulses[:50])
    assert_pulses(new, "bank", pulses[50:])


def test_jobs_share_a_writer_up_to_its_limit(broker, control, writers, topic):
    writers(max_jobs=2)
    start, stop = past_window()
    broker.send(topic, f144("x", start * MS, 1))
    structure = entry(stream("x", "f144", topic))
    long_running = control.start(structure, start_time=start)
    failing = control.start(
        entry(stream("x", "f144", make_unique_name("absent"))), start_time=start, stop_time=stop
    )
    assert not control.wait_for_finished(failing)["ok"]

    aborted = control.start(structure, start_time=start)
    control.wait_for_job(aborted, lambda job: get_stream_counts(job, "/entry/x")["written"])
    waiting = {"cmd": "start", "job_id": "waiting", "file_name": "waiting.nxs", "nexus_structure": structure}
    control.send(waiting | {"start_time": start, "stop_time": stop}, control.pool_topic)
    long_running = control.switch(long_running, switch_time=start + 1)
    control.wait_for_status(
        lambda status: {job["job_id"] for job in status["jobs"]} == {long_running, aborted}
    )
    assert control.list_reports("answer", job_id="waiting") == []
    control.stop(aborted, abort=True)

    aborted_report = control.wait_for_finished(aborted)
    assert (aborted_report["ok"], aborted_report["message"], read_dataset(aborted_report, "x")) == (
        False,
        "aborted",
        [1],
    )
    assert read_dataset(control.wait_for_success("waiting"), "x") == [1]
    control.stop(long_running, stop_time=stop)
    assert read_dataset(control.wait_for_success(long_running), "x") == [1]


def test_early_late_and_repeated_commands(broker, control, writer, topic, output):
    start = now_ms() - 60_000
    broker.send(topic, *[f144("x", (start + n) * MS, n) for n in range(5)])
    keys = {"nexus_structure": entry(stream("x", "f144", topic)), "start_time": start}

    control.send({"cmd": "stop", "job_id": "overtaken", "stop_time": start + 1})
    control.start(keys["nexus_structure"], job_id="overtaken", start_time=start)
    assert read_dataset(control.wait_for_success("overtaken"), "x") == [0, 1]

    keys |= {"job_id": "twice", "file_name": "twice.nxs"}
    assert control.send_request("start", **keys)["ok"]
    assert control.send_request("start", **keys)["ok"]
    control.stop("twice", stop_time=start + 2)
    control.stop("twice", stop_time=start + 2)
    finished = control.wait_for_success("twice")
    written = (output / "twice.nxs").read_bytes()

    assert control.send_request("start", **keys)["ok"]
    assert control.send_request("stop", job_id="twice")["ok"]
    assert control.send_request("stop", job_id="twice", stop_time=start + 4)["code"] == 409
    assert not control.send_request("switch", job_id="twice", new_job_id="next", file_name="next.nxs")["ok"]
    assert read_dataset(finished, "x") == [0, 1, 2]
    assert (output / "twice.nxs").read_bytes() == written
    assert len(control.list_reports("finished", job_id="twice")) == 1
    assert len(control.list_reports("answer", job_id="twice")) == 8
