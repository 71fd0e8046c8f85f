"""Every command of the binary, with text and JSON output."""

import json
import os
import signal
import socket
import subprocess
import urllib.request
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
import scippnexus

from support.clock import MS, TIMEOUT_S, now_ms, past_window, wait_until
from support.messages import Pulse, ad00, al00, ev44, f144
from support.nexus import assert_events, read_samples, read_values
from support.structure import dataset, entry, group, link, mdat, stream
from support.writer import BINARY, nxwriter


def run(*args, code=0, **options):
    result = nxwriter(*args, **options)
    assert result.returncode == code, result.stdout + result.stderr
    return result


def run_json(*args, **options):
    return [json.loads(line) for line in run(*args, "--json", **options).stdout.splitlines()]


def save_structure(path, structure):
    path.write_text(json.dumps(structure, indent=1))
    return path


@contextmanager
def run_in_background(*args, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([BINARY, *map(str, args)], **streams | options) as process:
        try:
            yield process
        finally:
            process.kill()


def interrupt(process):
    process.send_signal(signal.SIGINT)
    output_text = "".join(process.communicate(timeout=TIMEOUT_S))
    return process.returncode, output_text


@pytest.fixture
def site(control, output, tmp_path):
    """The flags that name a config file, which serves the service and its clients alike."""
    path = tmp_path / "site.ini"
    path.write_text(
        f"brokers={control.broker.address}\ncommand-status-topic={control.command_topic}\n"
        f"job-pool-topic={control.pool_topic}\npool-group={control.pool_group}\nhdf-output-prefix={output}\n"
    )
    return "-c", path


def test_start_status_switch_stop_and_inspect(broker, writer, site, topic, output, tmp_path):
    start_ms = now_ms() - 5000
    values = [((start_ms + 1000 * i) * MS, float(i)) for i in range(4)]
    broker.send(topic, *(f144("motor", *value) for value in values))
    logs = [stream(name, "f144", topic, dtype="double") for name in ("motor", "mute\x1b[2J")]
    structure = save_structure(tmp_path / "s.json", entry(*logs))

    (started,) = run_json("start", structure, *site, "--from", start_ms, "--metadata", '{"proposal": 7}')
    first = output / started["file_name"]
    with run_in_background("status", *site, "--watch", "--json") as watch:
        views = (json.loads(line) for line in watch.stdout)
        jobs = (job for view in views for one in view["writers"] for job in one["jobs"])
        assert next(job for job in jobs if job["streams"] and job["streams"][0]["written"] == 4)
        assert interrupt(watch)[0] == 0
    status = run("status", *site).stdout
    assert writer.service_id in status
    assert f"job {started['job_id']}: writing {first.name}" in status
    assert "silent: /entry/mute\\x1b[2J" in status
    assert "silent: /entry/motor" not in status
    assert "The file is open" in run("inspect", first).stdout

    switched, old = run_json("switch", *site, "--at", start_ms + 2000, "-o", "b.nxs", "--wait")
    assert (old["job_id"], old["ok"], old["metadata"]) == (started["job_id"], True, {"proposal": 7})
    assert f"{output}/b.nxs: complete" in run("stop", *site, "--wait").stdout
    assert run_json("stop", switched["new_job_id"], *site, "--wait")[1]["file_name"] == "b.nxs"

    with h5py.File(first) as a, h5py.File(output / "b.nxs") as b:
        assert (read_samples(a["entry/motor"]), read_samples(b["entry/motor"])) == (values[:2], values[1:])
    status_text = run("inspect", first).stdout
    assert "motor  NXlog  value float64[2] = [0, 1]  ← f144" in status_text
    assert "stayed empty" in status_text
    assert "\x1b" not in status_text + status
    assert run_json("inspect", first)[0]["report"]["streams"] == old["streams"]
    assert f"@topic = {topic}" in run("inspect", first, "--all").stdout


def test_rejections_and_failures_have_their_exit_codes(control, writer, site, output, tmp_path):
    structure = save_structure(tmp_path / "s.json", entry())
    assert "running now: none" in run("stop", *site, code=1).stderr
    run("start", structure, *site, "-o", "a.nxs", "--job-id", "a", "--writer", writer.service_id)
    assert "exists" in run("start", structure, *site, "-o", "a.nxs", code=1).stderr
    assert run_json("stop", "nobody", *site, code=1)[0]["code"] == 404

    with run_in_background("start", structure, *site, "-o", "b.nxs", "--job-id", "b", "--wait") as waiting:
        assert "started" in waiting.stdout.readline()
        code, output_text = interrupt(waiting)
    assert (code, "job b continues" in output_text) == (130, True)
    assert "a (a.nxs), b (b.nxs)" in run("stop", *site, code=1).stderr
    assert "empty" in run("stop", "", *site, code=2).stderr

    assert "FAILED: aborted" in run("stop", "b", *site, "--abort", "--wait", code=4).stdout
    assert "FAILED: aborted" in run("inspect", output / "b.nxs", code=4).stdout

    writer.restart()
    control.stop("a", stop_time=now_ms() + 3_600_000)  # answered once it is resumed
    run("inspect", output / "a.nxs")
    writer.kill()
    assert "writer was killed" in run("inspect", output / "a.nxs", code=4).stdout
    assert run_json("recover", output / "a.nxs")[0]["changed"]
    assert "unchanged" in run("recover", output / "a.nxs").stdout
    assert "no report" in run("inspect", output / "a.nxs", code=4).stdout


def test_answer_timeout_names_the_likely_cause(control, site, tmp_path):
    structure = save_structure(tmp_path / "s.json", entry())
    unanswered = run("start", structure, *site, "--timeout", "4s", code=3).stderr
    assert "check that nxwriter serve is running" in unanswered
    assert "may still be applied" in unanswered
    mistyped = control.command_topic + "x"
    assert "did you mean" in run("status", *site, "--command-status-topic", mistyped, code=1).stderr

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        unreachable_flags = [*site, "--brokers", f"127.0.0.1:{closed.getsockname()[1]}"]
        write = ["write", structure, "--from=-1m", "--kafka-metadata-max-timeout=1", "-o", tmp_path / "w.nxs"]
        for args in (["status", "--timeout", 1], ["discover", "--timeout", 1], write):
            (error,) = run_json(*args, *unreachable_flags, code=3)
            assert "check --brokers" in error["message"]
    assert not (tmp_path / "w.nxs").exists()


def test_commands_wait_for_a_writer_that_is_starting(control, writers, site, tmp_path):
    status_topic = control.status_topic + "_new"
    flags = [*site, "--status-topic", status_topic]
    start_ms = now_ms()
    assert "a writer makes it" in run("status", *flags, "--timeout", "1s", code=3).stderr
    assert now_ms() - start_ms >= 1000
    with run_in_background(
        "start", save_structure(tmp_path / "s.json", entry()), *flags, "--timeout", TIMEOUT_S
    ) as start:
        writers(wait=False, status_topic=status_topic)
        assert start.wait(TIMEOUT_S) == 0, start.stderr.read()
    control.broker.admin.delete_topics([status_topic])[status_topic].result()


def test_discover_check_and_write_run_without_a_service(broker, tmp_path):
    start, stop = past_window()
    events, logs = broker.create_topic(partitions=2), broker.create_topic()
    pulses = [Pulse.random(np.random.default_rng(i), (start + 100 * i) * MS, 50) for i in range(10)]
    for i, pulse in enumerate(pulses):
        broker.send(events, ev44("bank", pulse), partition=i % 2)
    values = [((start + 500 * i) * MS, i + 0.5) for i in range(3)]
    frame = np.arange(6, dtype=np.uint16).reshape(2, 3)
    broker.send(logs, *(f144("SE:température", *value) for value in values))
    broker.send(logs, al00("SE:température", start * MS, "MINOR", "warm"), ad00("cam", start * MS, frame))
    kafka = ["--brokers", broker.address]

    (discovery,) = run_json("discover", events, logs, *kafka)
    found = {
        (source["name"], source["schema"]): (source["type"], round(source["messages_per_second"], 6))
        for topic in discovery["topics"]
        for source in topic["sources"]
    }
    assert found == {
        ("bank", "ev44"): ("events", 10),
        ("SE:température", "f144"): ("float64", 2),
        ("SE:température", "al00"): ("alarms", 0),
        ("cam", "ad00"): ("uint16[2×3]", 0),
    }
    assert "uint16[2×3]" in run("discover", logs, *kafka).stdout
    structure = run("discover", events, logs, *kafka, "--structure").stdout
    assert "3 streams, 0 errors, 0 warnings" in run("check", "-", *kafka, input=structure).stdout
    mistyped = structure.replace('"bank"', '"banks"').replace(logs, logs + "s")
    findings = run_json("check", "-", *kafka, input=mistyped, code=1)[0]["findings"]
    lines = {f["severity"]: mistyped.splitlines()[f["line"] - 1].strip(" ,") for f in findings}
    assert (lines["error"], lines["warning"]) == (f'"topic": "{logs}s"', '"source": "banks"')

    path = tmp_path / "new/run.nxs"
    write = ["write", "-", *kafka, "--from", start, "--to", stop, "-o"]
    assert "complete" in run(*write, path, input=structure).stdout
    with h5py.File(path) as file:
        assert_events(file[f"entry/instrument/{events}/bank"], pulses)
        assert read_samples(file[f"entry/instrument/{logs}/SE_température"]) == values
        assert read_values(file[f"entry/instrument/{logs}/SE_température/alarm_message"]) == ["warm"]
        assert read_samples(file[f"entry/instrument/{logs}/cam"]) == [(start * MS, frame.tolist())]
    with scippnexus.File(path) as file:
        assert file[f"entry/instrument/{events}/bank"][()].bins.size().sum().value == 500
    assert "exists" in run(*write, path, input=structure, code=1).stderr
    assert "FAILED" in run(*write, tmp_path / "lacking.nxs", input=mistyped, code=4).stdout


@contextmanager
def start_long_write(broker, topic, path, on_hangup=signal.SIG_DFL):
    structure = save_structure(path.with_suffix(".json"), entry(stream("log", "f144", topic)))
    flags = ["--brokers", broker.address, "--from", "-1m", "--to", "+1h", "-o", path]
    before = signal.signal(signal.SIGHUP, on_hangup)  # the child inherits it
    with run_in_background("write", structure, *flags) as write:
        signal.signal(signal.SIGHUP, before)
        assert "%" in write.stderr.readline()
        yield write


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_interrupted_write_marks_the_file_as_aborted(broker, topic, tmp_path, number):
    path = tmp_path / "run.nxs"
    with start_long_write(broker, topic, path) as write:
        write.stdout.close()  # as when an ssh session drops
        write.send_signal(number)
        assert write.wait(TIMEOUT_S) == 4
    assert run_json("inspect", path, code=4)[0]["report"]["message"] == "aborted"


def test_write_under_nohup_ignores_sighup_and_is_unfinished_after_sigkill(broker, topic, tmp_path):
    path = tmp_path / "run.nxs"
    with start_long_write(broker, topic, path, signal.SIG_IGN) as write:
        write.send_signal(signal.SIGHUP)
        with pytest.raises(subprocess.TimeoutExpired):
            write.wait(1)
        assert not run_json("inspect", path)[0]["unfinished"]
        assert "is being written" in run("recover", path, code=1).stderr
    assert run_json("inspect", path, code=4)[0]["unfinished"]


def test_template_holds_the_static_part_and_files_begin_from_it(broker, topic, tmp_path):
    static = entry(dataset("pixels", [1, 2, 3]), stream("log", "f144", topic), mdat(), link("p", "pixels"))
    save_structure(tmp_path / "static.json", static | {"template_version": "7"})
    save_structure(tmp_path / "run.json", entry(dataset("title", "first")))
    start, stop = past_window()

    run("template", "static.json", "-o", "loki/loki.hdf", cwd=tmp_path)
    run("inspect", tmp_path / "loki/loki.hdf")
    window = ["--brokers", broker.address, "--from", start, "--to", stop]
    run("write", "run.json", *window, "--instrument", "loki", "-o", "run.nxs", cwd=tmp_path)

    with h5py.File(tmp_path / "loki/loki.hdf") as template, h5py.File(tmp_path / "run.nxs") as file:
        assert (set(template["entry"]), set(template["entry/log"])) == ({"pixels", "log"}, set())
        assert (read_values(file["entry/pixels"]), read_values(file["entry/title"])) == ([1, 2, 3], "first")
        assert file.attrs["template_version"] == "7"
    run("write", "run.json", *window, "--instrument", "odin", "-o", "none.nxs", cwd=tmp_path, code=1)
    assert not (tmp_path / "none.nxs").exists()


def test_check_lists_all_problems_in_any_file_encoding(tmp_path):
    warning_nodes = [
        link("dangling", "nowhere"),
        group("Prøve 試料", None, dataset("depends_on", "nothing")) | {"atributes": []},
        stream("log", "f144", "topic"),
    ]
    path = save_structure(tmp_path / "s.json", entry(*warning_nodes))
    status_text = run("check", path).stdout
    for part in (
        "nowhere",
        'did you mean "attributes"',
        "NX_class",
        "nothing",
        "units",
        "0 errors, 1 warning",
    ):
        assert part in status_text

    text = json.dumps(entry(*warning_nodes, dataset("x", 1, "flaot")), indent=1, ensure_ascii=False)
    (clean,) = run_json("check", "-", input=text, code=1)
    (error,) = (finding for finding in clean["findings"] if finding["severity"] == "error")
    assert "flaot" in text.splitlines()[error["line"] - 1]
    for data in (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        f'{{"cmd": "start", "nexus_structure": {text}}}'.encode(),
    ):
        path.write_bytes(data)
        findings = run_json("check", path, code=1)[0]["findings"]
        assert [(f["line"], f["message"]) for f in findings] == [
            (f["line"], f["message"]) for f in clean["findings"]
        ]
        assert f"s.json:{error['line']}: error" in run("template", path, "-o", tmp_path / "t", code=1).stderr


def test_inspect_reads_foreign_and_damaged_files(tmp_path):
    path = tmp_path / "other.h5"
    with h5py.File(path, "w") as file:
        file["nan"], file["table"] = np.nan, np.zeros(2, [("a", "i4"), ("b", "f8")])
        file["nothing"] = h5py.Empty("f4")
        file["soft"], file["outside"] = h5py.SoftLink("/gone"), h5py.ExternalLink("gone.h5", "/")
        file.attrs["flag"], file.attrs["void"] = True, h5py.Empty("f4")

    status_text = run("inspect", path, "--all").stdout

    for part in ("nan  float64 = NaN", "table  other", "soft  →", "outside  →", "@flag", "no report"):
        assert part in status_text
    with h5py.File(path) as file:
        header = h5py.h5o.get_info(file["nan"].id).addr
    with path.open("r+b") as raw:
        raw.seek(header)
        raw.write(b"\xff" * 8)
    damaged = run("inspect", path, code=1).stdout
    assert "nan  UNREADABLE" in damaged
    assert "table  other" in damaged
    assert "not an HDF5 file" in run("inspect", __file__, code=1).stderr


@pytest.mark.parametrize("by_file", [False, True])
def test_serving_flags_need_no_command(control, site, output, by_file):
    flags = [
        *("--brokers", control.broker.address, "--command-status-topic", control.command_topic),
        *("--job-pool-topic", control.pool_topic, "--pool-group", control.pool_group),
        *("-X", "security.protocol", "PLAINTEXT", "api.version.request", "true"),
    ]
    with run_in_background(*(site if by_file else flags), cwd=output) as service:
        control.wait_for_x5f2(state="idle")
        finished = control.run_job(entry(), *past_window(), file_name="run.nxs")
        assert interrupt(service)[0] == 0
    assert finished["path"] == str(output / "run.nxs")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("strat s.json", "Did you mean this? start"),
        ("start", "expected one STRUCTURE.json"),
        ("start s.json --form now", "unknown flag: --form"),
        ("start s.json --from 10m", "write -10m for that long ago"),
        ("start s.json --from -1m --to -2m", "--to -2m is before --from -1m"),
        ("start s.json --metadata {", "expected JSON"),
        ("stop --at 14:30", "time zone"),
        ("switch --at 1800000000", "looks like seconds"),
        ("status", "--brokers is required"),
        ("write s.json -o x.nxs", "--from"),
        ("template s.json", "-o is required"),
        ("--hdf-output-prefix data", "--brokers is required"),
        ("--command-uri //kafka/commands", "use --brokers"),
    ],
)
def test_wrong_arguments_exit_2_with_the_reason(tmp_path, args, cause):
    (error,) = run_json(*args.split(), cwd=tmp_path, code=2)

    assert cause in error["message"]
    assert not any(tmp_path.iterdir())


def test_help_version_and_completion():
    assert "Exit codes" in run().stdout
    assert "Examples:" in run("switch", "--help").stdout
    (version,) = run_json("--version")
    assert f"nxwriter {version['commit']} " in run("--brokers", "kafka", "--version").stdout
    assert f"HDF5 {version['hdf5']}" in run("--version").stdout
    assert "__start_nxwriter" in run("completion", "bash").stdout
    assert run("__complete", "start", "").stdout.startswith("json\n")


def test_demo_with_stay_serves_other_commands_and_is_repeatable(tmp_path):
    directory = tmp_path / "demo-output"
    with run_in_background("demo", "--duration", "1s", "--stay", "--json", cwd=tmp_path) as demo:
        facility, _, _, finished = (json.loads(demo.stdout.readline()) for _ in range(4))
        options = {"cwd": tmp_path, "env": os.environ | {"NXWRITER_CONFIG_FILE": facility["config_file"]}}
        assert "0 errors, 0 warnings, 0 pieces" in run("check", facility["structure_file"], **options).stdout
        run("start", facility["structure_file"], "-o", "left-running.nxs", **options)

        def fetch_page_jobs():
            with urllib.request.urlopen(facility["page"] + "status") as response:
                return json.load(response)["jobs"]

        assert wait_until(fetch_page_jobs, "the job on the page")[0]["file_name"] == "left-running.nxs"
        assert interrupt(demo)[0] == 0

    assert (finished["ok"], finished["warnings"]) == (True, [])
    assert run_json("inspect", directory / "left-running.nxs")[0]["report"]["ok"]
    with scippnexus.File(finished["path"]) as file:
        assert file["entry/sample/cryostat/temperature"][()].unit == "K"
        assert file["entry/instrument/detector"][()]["events"].bins.size().sum().value > 0
    run("demo", "--duration", "0", cwd=tmp_path)
    assert len(list(directory.glob("demo-*.nxs"))) == 2
