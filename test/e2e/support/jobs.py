"""Jobs on the seeded instrument, and their state in the output directory."""

import ctypes
import hashlib
import json
import struct
import time
from contextlib import suppress
from pathlib import Path

import h5py

from support.clock import MS, wait_until
from support.control import Control, Report
from support.instrument import Instrument, assert_same_file
from support.writer import Writer

SHORT_INTERVALS = {"data_flush_interval": "50ms", "checkpoint_interval": "50ms", "time_after_stop": "100ms"}
"""Short intervals, for jobs whose data is all in Kafka before they are stopped."""


def find_job_file(output: Path, job_id: str, name: str) -> Path | None:
    """A file in a running job's directory, if both exist."""
    job_directory = output / ".nxwriter/jobs" / hashlib.sha256(job_id.encode()).hexdigest()[:32]
    with suppress(FileNotFoundError):
        return next(job_directory.glob(f"*/{name}"), None)
    return None


def read_job_record(output: Path, job_id: str) -> Report:
    def try_read() -> Report | None:
        with suppress(FileNotFoundError):
            return (path := find_job_file(output, job_id, "record.json")) and json.loads(path.read_text())
        return None

    return wait_until(try_read, f"the record of {job_id}")


def get_birth_time_ns(path: Path) -> int:
    """0 if the file does not exist. Python's os.stat has no birth time on Linux."""
    at_fdcwd, statx_btime, btime_offset = -100, 0x800, 80
    result = ctypes.create_string_buffer(256)
    ctypes.CDLL(None).statx(at_fdcwd, bytes(path), 0, statx_btime, result)
    seconds, nanoseconds = struct.unpack_from("qI", result, btime_offset)
    return seconds * 1_000_000_000 + nanoseconds


def get_checkpoint_time_ns(output: Path, job_id: str) -> int:
    """When the job's checkpoint was stored, in ns, or 0. Each checkpoint creates a new journal."""
    path = find_job_file(output, job_id, "journal")
    return get_birth_time_ns(path) if path else 0


def read_checkpoint_offsets(output: Path, job_id: str) -> dict[tuple[str, int], int]:
    """The next offset of each partition in the job's checkpoint, read as docs/journal.md describes."""
    state = b""
    with suppress(FileNotFoundError):
        if path := find_job_file(output, job_id, "journal"):
            journal, position = path.read_bytes(), 20 + 12 + 8  # header, record header, file size
            for _ in range(3):
                (length,) = struct.unpack_from("<Q", journal, position)
                state, position = journal[position + 8 : position + 8 + length], position + 8 + length
    topics = json.loads(state)["topics"].values() if state else []
    # Until a topic has been searched for last values, the job also needs its earlier records.
    positions = [each["next"] for topic in topics if topic["is_searched"] for each in topic["partitions"]]
    return {(each["topic"], each["partition"]): each["offset"] for each in positions}


def wait_for_checkpoint(writer: Writer, job_id: str, instrument: Instrument) -> None:
    """Waits until a checkpoint has all that was sent before, and no answer is left to repeat."""

    def has_all_samples(job: Report) -> bool:
        latest = {stream["path"]: stream.get("latest_time") for stream in job["streams"] if stream["written"]}
        return all(
            latest.get(f"/entry/{name}") == instrument.sent_until for name in ("bank", "guessed", "camera")
        )

    writer.control.wait_for_job(job_id, has_all_samples)
    status_time_ns = time.time_ns()
    wait_until(
        lambda: get_checkpoint_time_ns(writer.output, job_id) > status_time_ns or not instrument.tick(),
        "a checkpoint",
    )
    wait_until(
        lambda: not read_job_record(writer.output, job_id).get("unanswered"), "the answers to be acknowledged"
    )


def start_checkpointed_job(writer: Writer, instrument: Instrument) -> str:
    """Starts a job, and waits until a checkpoint has some of its data."""
    job = writer.control.start(instrument.structure, start_time=instrument.tick())
    instrument.tick(20)
    wait_for_checkpoint(writer, job, instrument)
    return job


def stop_and_verify_job(control: Control, instrument: Instrument, job: str) -> Report:
    """Stops a job after more data, and checks its file."""
    control.stop(job, stop_time=instrument.tick(20))
    finished = control.wait_for_finished(job)
    instrument.assert_complete(finished)
    return finished


def assert_consistent(path: Path | str, until_ms: int) -> None:
    """Plain h5py opens the file, whose datasets agree and reach a time."""
    with h5py.File(path) as file:
        for name in ("motor", "guessed", "camera"):
            log = file["entry"][name]
            assert len(log["time"]) == len(log["value"][()]), name
            assert log["time"][-1] >= until_ms * MS, name
        for name in ("bank", "packed"):
            bank = file["entry"][name]
            assert len(bank["event_time_zero"]) == len(bank["event_index"]) > 0, name
            assert bank["event_index"][-1] <= len(bank["event_id"]) == len(bank["event_time_offset"]), name
            assert bank["event_id"][()].min() > 0, name


def assert_equals_undisturbed_run(
    reference_control: Control, instrument: Instrument, finished: Report, switched: bool = False
) -> None:
    """File and counts equal those of a new job on the same window."""

    def get_counts(report: Report) -> list[list[object]]:
        keys = ("path", "module", "written", "repeats", "rejected", "events")
        return [[stream.get(key) for key in keys] for stream in report["streams"] if stream["written"]]

    stop = finished["stop_time"]
    if switched:  # it stopped 1 ns earlier, which only a time as text can say
        seconds, ms = divmod(stop - 1, 1000)
        stop = time.strftime(f"%Y-%m-%dT%H:%M:%S.{ms:03}999999Z", time.gmtime(seconds))
    reference = reference_control.run_job(instrument.structure, finished["start_time"], stop)
    assert_same_file(finished["path"], reference["path"])
    assert get_counts(finished) == get_counts(reference)


def get_rebuild_warning(finished: Report) -> str:
    """The report's warning that the file was rebuilt, or ""."""
    return next((warning for warning in finished["warnings"] if "rebuilt from Kafka" in warning), "")


def is_closing(path: Path) -> bool:
    """Whether the superblock has no status flags, as from the last writes of a close on."""
    with path.open("rb") as file:
        return file.read(12)[11:] == b"\0"
