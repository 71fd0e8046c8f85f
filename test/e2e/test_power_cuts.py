"""Power cuts at random moments, while Kafka deletes what the checkpoints cover."""

import os
import time

import pytest

from support.control import Control, new_id
from support.crashes import SEED, CrashInjector
from support.disks import LoopDisk, SimulatedDisk
from support.instrument import Instrument, assert_same_file
from support.jobs import (
    SHORT_INTERVALS,
    get_checkpoint_time_ns,
    is_closing,
    read_checkpoint_offsets,
)

CUTS_PER_RUN = 8


class PowerCutRunner(CrashInjector):
    """Runs each job on two writers, and cuts the power of the first in each phase."""

    def __init__(self, broker, disk, writer, reference_writer):
        super().__init__(writer, disk.cut_power)
        self.broker, self.disk, self.reference_writer, self.deletion_count = broker, disk, reference_writer, 0

    def run_job(self, seed):
        job_id, output = new_id(), self.writer.output
        # A pulse has up to 160 kB in each dataset, so some writes are direct.
        instrument = Instrument(self.broker, seed, events=20_000)
        with instrument.run_in_background(per_second=10):
            start = {"file_name": f"{job_id}.nxs", "nexus_structure": instrument.structure}
            self.send_to_both("start", job_id, start_time=instrument.wait_for_tick(), **start)
            self.crash("start", lambda: self.has_record(job_id), 0.03)
            for _ in range(CUTS_PER_RUN - 4):
                self.delete_checkpointed_records(job_id)
                self.crash("writing", lambda: True, 0.3)
            self.crash("recovery", lambda: self.has_begun_recovery(job_id), 0.02)

            # The stop lies before the last checkpoint, so the close trims checkpointed rows.
            stop_time = instrument.wait_for_tick()
            self.delete_checkpointed_records(job_id)
            self.send_to_both("stop", job_id, stop_time=stop_time)
            path = output / f"{job_id}.nxs"
            self.crash("stop", lambda: True, 0.15)
            self.crash("close", lambda: is_closing(path), 0.002)
            finished = self.writer.control.wait_for_finished(job_id)
        reference = self.reference_writer.control.wait_for_success(job_id)

        self.writer.control.wait(lambda: not self.has_record(job_id), "the job's retirement")
        assert [report for report in self.writer.control.list_reports("finished") if not report["ok"]] == []
        instrument.assert_complete(finished)
        assert_same_file(finished["path"], reference["path"])
        assert {each.name for each in output.iterdir()} == {".nxwriter", path.name}
        path.unlink()
        os.unlink(reference["path"])
        self.disk.sync_all()

    def send_to_both(self, command, job_id, **keys):
        for writer in self.reference_writer, self.writer:
            address = {"service_id": writer.flags["service_name"], "command_id": new_id()}
            writer.control.send({"cmd": command, "job_id": job_id} | address | keys)

    def delete_checkpointed_records(self, job_id):
        """A checkpoint is certainly durable once another has followed it."""
        control, output = self.writer.control, self.writer.output

        def wait_for_checkpoint_after(time_ns):
            control.wait(lambda: get_checkpoint_time_ns(output, job_id) > time_ns, "a checkpoint")

        wait_for_checkpoint_after(self.restart_time_ns)
        offsets = control.wait(lambda: read_checkpoint_offsets(output, job_id), "a checkpoint with offsets")
        wait_for_checkpoint_after(time.time_ns())
        reference_offsets = read_checkpoint_offsets(self.reference_writer.output, job_id)
        for (topic, partition), offset in offsets.items():
            if before := min(offset, reference_offsets.get((topic, partition), 0)):
                self.broker.delete_records(topic, before, partition)
                self.deletion_count += 1


@pytest.mark.parametrize(
    ("disk_class", "cut_count"),
    [
        (SimulatedDisk, 8),
        pytest.param(SimulatedDisk, 200, marks=pytest.mark.chaos),
        pytest.param(LoopDisk, 24, marks=pytest.mark.chaos),
    ],
)
def test_power_cuts_lose_nothing(request, broker, writers, output, tmp_path, disk_class, cut_count):
    if obstacle := disk_class.find_obstacle():
        pytest.skip(obstacle)
    disk = disk_class(output, SEED)
    request.addfinalizer(disk.close)
    flags = SHORT_INTERVALS | {"checkpoint_interval": "150ms"}
    writer = writers(service_name="victim", wrapper=disk.wrapper, **flags)
    reference_output = tmp_path / "reference"
    reference_writer = writers(
        control=Control(broker), service_name="reference", hdf_output_prefix=reference_output, **flags
    )
    reference_writer.output = reference_output
    runner = PowerCutRunner(broker, disk, writer, reference_writer)

    for run_index in range(cut_count // CUTS_PER_RUN):
        runner.run_job(SEED + run_index)

    print(f"\nseed {SEED}: {runner.counts.total()} power cuts {dict(runner.counts)}; all files equal")
    assert runner.deletion_count > 0
    assert "rebuilding" not in writer.read_log()
