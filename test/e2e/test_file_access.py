"""Permissions of what a writer creates, and errors in reaching a job's file."""

import stat

import pytest

from support.clock import past_window
from support.instrument import Instrument
from support.jobs import SHORT_INTERVALS, stop_and_verify_job, wait_for_checkpoint
from support.structure import entry, stream
from support.writer import nxwriter


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    ("umask", "file_mode", "finished_mode", "open_mode", "directory_mode"),
    [
        ("022", None, 0o444, 0o644, 0o755),
        ("027", None, 0o440, 0o640, 0o750),
        ("022", "0400", 0o400, 0o600, 0o700),
        ("077", "640", 0o640, 0o640, 0o750),
    ],
)
def test_modes_follow_the_umask_or_file_mode(
    control, writers, topic, output, umask, file_mode, finished_mode, open_mode, directory_mode
):
    writers(wrapper=["sh", "-c", f'umask {umask} && exec "$0" "$@"'], file_mode=file_mode, **SHORT_INTERVALS)
    job = control.start(entry(stream("log", "f144", topic)), file_name="proposal/run.nxs")

    path = output / "proposal/run.nxs"
    assert (get_mode(path), get_mode(path.parent)) == (open_mode, directory_mode)
    assert {get_mode(record) for record in output.glob(".nxwriter/**/record.json")} == {open_mode}
    assert get_mode(output / ".nxwriter") == directory_mode
    control.stop(job)
    control.wait_for_success(job)
    assert get_mode(path) == finished_mode


def test_write_and_template_follow_the_umask(brokers, tmp_path):
    (structure := tmp_path / "structure.json").write_text('{"children": []}')
    window = [f"--{flag}={ms}" for flag, ms in zip(("from", "to"), past_window(), strict=True)]
    write = ["write", structure, "--brokers", brokers, *window]
    for name, args, expected in [
        ("default", write, 0o440),
        ("explicit", [*write, "--file-mode=0604"], 0o604),
        ("template", ["template", structure], 0o440),
    ]:
        result = nxwriter(*args, "-o", tmp_path / name, umask=0o027)
        assert result.returncode == 0, result.stderr
        assert get_mode(tmp_path / name) == expected, name


@pytest.mark.parametrize("text", ["rw-r--r--", "0999", "4755", "0044"])
def test_invalid_file_mode_is_refused(text):
    result = nxwriter("serve", f"--file-mode={text}")
    assert (result.returncode, "octal permissions" in result.stderr) == (2, True)


def test_inaccessible_file_is_not_treated_as_missing(broker, control, writers, output):
    instrument, writer = Instrument(broker, events=10), writers(**SHORT_INTERVALS)
    job = control.start(instrument.structure, start_time=instrument.tick(), file_name="mount/run.nxs")
    instrument.tick(5)
    wait_for_checkpoint(writer, job, instrument)
    writer.stop()
    inode = (output / "mount/run.nxs").stat().st_ino

    (output / "mount").rename(output / "unmounted")
    (output / "mount").symlink_to("mount")
    writer.start()
    control.wait(lambda: "too many levels of symbolic links" in writer.read_log(), "the error to be logged")
    refused = control.send_request(
        "start", job_id="other", file_name="mount/run.nxs", nexus_structure=entry()
    )
    assert not refused["ok"]
    (output / "mount").unlink()
    (output / "unmounted").rename(output / "mount")

    stop_and_verify_job(control, instrument, job)
    assert (output / "mount/run.nxs").stat().st_ino == inode
