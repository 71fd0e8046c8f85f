"""Kills at random moments, under load."""

import time
from statistics import median

import pytest

from support.control import Control, new_id
from support.crashes import SEED, CrashInjector
from support.instrument import Instrument
from support.jobs import SHORT_INTERVALS, assert_equals_undisturbed_run, is_closing
from support.writer import Writer

KILLS_PER_RUN = 8


class KillRunner(CrashInjector):
    """Runs jobs on one writer, and kills it in each phase."""

    def __init__(self, writer, instrument):
        super().__init__(writer, Writer.kill)
        self.control, self.instrument, self.resume_times_s = writer.control, instrument, []

    def run_jobs(self, through_pool):
        """Returns two job ids, of which the first was switched to the second."""
        first, second, output = new_id(), new_id(), self.writer.output
        start_time = self.instrument.wait_for_tick() - self.random.randrange(2000)
        keys = {"file_name": f"{first}.nxs", "nexus_structure": self.instrument.structure}
        address = {} if through_pool else {"service_id": self.writer.flags["service_name"]}
        self.send_command("start", first, start_time=start_time, **keys, **address)
        self.crash("start", lambda: self.has_record(first), 0.02)
        self.crash("search", lambda: self.has_checkpoint(first), 0.08)

        path = output / f"{first}.nxs"
        for _ in range(3):
            self.wait_for_progress(first)
            modified_ns = path.stat().st_mtime_ns
            self.crash("flush", lambda before=modified_ns: path.stat().st_mtime_ns != before, 0.002)
        self.crash("recovery", lambda: self.has_begun_recovery(first), 0.03)

        self.wait_for_progress(first)
        switch_time = max(start_time, self.instrument.wait_for_tick() - self.random.randrange(500))
        self.send_command(
            "switch", first, new_job_id=second, file_name=f"{second}.nxs", switch_time=switch_time
        )
        self.crash("switch", lambda: self.has_record(second), 0.03)

        self.wait_for_progress(second)
        self.send_command("stop", second, stop_time=self.instrument.wait_for_tick(after=switch_time))
        self.crash("close", lambda: is_closing(output / f"{second}.nxs"), 0.005)
        self.control.wait_for_finished(first)
        self.control.wait_for_finished(second)
        return first, second

    def send_command(self, command, job_id, **keys):
        self.control.send({"cmd": command, "job_id": job_id, "command_id": new_id()} | keys)

    def wait_for_progress(self, job_id):
        self.control.wait(lambda: self.has_checkpoint(job_id), "the job to resume")
        self.resume_times_s.append((time.time_ns() - self.restart_time_ns) / 1e9)
        time.sleep(self.random.uniform(0.2, 0.8))


@pytest.mark.parametrize("kill_count", [16, pytest.param(200, marks=pytest.mark.chaos)])
def test_kills_cause_no_loss_or_duplicates(broker, control, writers, tmp_path, kill_count):
    instrument = Instrument(broker, SEED, events=5000)
    writer = writers(service_name="victim", **SHORT_INTERVALS | {"checkpoint_interval": "200ms"})
    runner = KillRunner(writer, instrument)
    with instrument.run_in_background():
        # A start through the pool waits for the session timeout of the killed member.
        runs = [runner.run_jobs(through_pool=i % 4 == 0) for i in range(kill_count // KILLS_PER_RUN)]

    reference_control = Control(broker)
    writers(control=reference_control, hdf_output_prefix=tmp_path / "reference")
    for first, second in runs:
        for job, expected_commands in (first, {"start", "switch"}), (second, {"stop"}):
            reports = control.list_reports("finished", job_id=job)
            answers = control.list_reports("answer", job_id=job)
            assert [report for report in reports + answers if not report["ok"]] == []
            assert {answer["cmd"] for answer in answers} == expected_commands
            instrument.assert_complete(reports[0], switched=job == first)
            assert_equals_undisturbed_run(reference_control, instrument, reports[0], switched=job == first)
    expected_names = {".nxwriter"} | {f"{job}.nxs" for run in runs for job in run}
    assert {path.name for path in writer.output.iterdir()} == expected_names
    assert "rebuilding" not in writer.read_log()
    times_s = runner.resume_times_s
    print(f"\nseed {SEED}: {runner.counts.total()} kills {dict(runner.counts)}; {2 * len(runs)} files equal")
    print(f"restart to next checkpoint: median {median(times_s):.2f} s, maximum {max(times_s):.2f} s")
