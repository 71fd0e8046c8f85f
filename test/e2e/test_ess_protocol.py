"""pl72 and 6s4t, in the sequences that NICOS and file-writer-control use, and the commands of 2017."""

import itertools
import json
import re
from signal import SIGHUP

import h5py
import numpy as np
import pytest
import streaming_data_types as ess

from support.clock import MS, now_ms, past_window
from support.control import new_id
from support.messages import Message, f144
from support.nexus import read_samples, read_values
from support.structure import dataset, entry, group, link, mdat, stream
from support.writer import nxwriter

START, STOP = 0, 1  # actions
SUCCESS, FAILURE = 0, 1
OPEN = 9223372036854
TEN_YEARS = 10 * 365 * 86_400_000


def decode_state(x5f2):
    return json.loads(x5f2.status_json)


def list_schemas(control, job_id, topic=None):
    """The schemas of all messages about a job, in order, with a run of heartbeats as one."""
    schemas = (
        schema
        for schema, m in control.list_ess_messages(topic)
        if (decode_state(m)["job_id"] if schema == "x5f2" else m.job_id) == job_id
    )
    return [s for s, run in itertools.groupby(schemas) for _ in (range(1) if s == "x5f2" else run)]


def wait_until_idle(control):
    """Waits for two more idle heartbeats, so that all earlier reports have been sent."""

    def count_idle_heartbeats():
        return sum(s == "x5f2" and decode_state(m)["state"] == "idle" for s, m in control.list_ess_messages())

    before = count_idle_heartbeats()
    control.wait(lambda: count_idle_heartbeats() >= before + 2, "idle heartbeats")


def to_ms(date):
    return round(date.timestamp() * 1000)


def test_nicos_run(broker, control, writer, topic, output):
    control_topic, job_id = broker.create_topic("control"), "12345600-0042-5000-8000-0123456789ab"
    idle = control.wait_for_x5f2()
    start = now_ms()
    name = "/proposal/raw/123456_00000042.hdf"
    control.send_pl72(
        entry(stream("motor", "f144", topic), mdat()),
        job_id=job_id,
        filename=name,
        start_time=start,
        stop_time=start + TEN_YEARS,
        control_topic=control_topic,
        run_name="",
    )
    started, writing = (
        control.wait_for_answ(job_id, control_topic),
        control.wait_for_x5f2(control_topic, job_id=job_id),
    )
    broker.send(topic, f144("motor", start * MS, 1.5))
    stop = now_ms()
    stopped = control.wait_for_answ(
        control.send_6s4t(job_id, control_topic, stop_time=stop, service_id=started.service_id), control_topic
    )
    wrdn = control.wait_for_wrdn(job_id, control_topic)

    with h5py.File(wrdn.file_name) as file:  # closed and complete by now
        assert read_samples(file["entry/motor"]) == [(start * MS, 1.5)]
        assert np.datetime64(read_values(file["entry/end_time"]).rstrip("Z")).astype(int) == stop
    assert (output / name[1:]).stat().st_mode & 0o777 == 0o444
    assert re.fullmatch(rf"kafka-to-nexus:.+-pid:{writer.process.pid}-[0-9a-f]{{4}}", idle.service_id)
    assert (idle.software_name, idle.update_interval) == ("kafka-to-nexus", 250)
    assert decode_state(idle) == {
        "state": "idle",
        "job_id": "",
        "file_being_written": "",
        "start_time": 0,
        "stop_time": 0,
    }
    assert decode_state(writing) == {
        "state": "writing",
        "job_id": job_id,
        "file_being_written": name,
        "start_time": start,
        "stop_time": start + TEN_YEARS,
    }
    for answ, action, time in ((started, START, start + TEN_YEARS), (stopped, STOP, stop)):
        assert (answ.service_id, answ.job_id, answ.action) == (idle.service_id, job_id, action)
        assert (answ.outcome, answ.status_code, to_ms(answ.stop_time)) == (SUCCESS, 201, time)
    assert (wrdn.error_encountered, wrdn.metadata, wrdn.file_name) == (False, "{}", f"{output}{name}")
    assert control.wait_for_success(job_id)["stop_time"] == stop

    wait_until_idle(control)
    schemas = list_schemas(control, job_id, control_topic)
    assert (schemas[:3], schemas[-1]) == (["pl72", "answ", "x5f2"], "wrdn")
    assert (schemas.count("answ"), schemas.count("pl72")) == (2, 1)
    assert list_schemas(control, job_id) == []
    sent, echoes = broker.listen(control.pool_topic), broker.listen(control_topic)
    assert control.wait(echoes.read, "the echo")[0] == control.wait(sent.read, "the command")[0]


def test_first_heartbeat_does_not_wait_for_the_interval(control, writers):
    writers(status_master_interval="1h")

    job_id = control.send_pl72(entry())

    assert (
        decode_state(control.wait_for_x5f2(job_id=job_id))["stop_time"]
        == to_ms(control.wait_for_answ(job_id).stop_time)
        == OPEN
    )


@pytest.mark.large_messages
def test_heartbeats_continue_during_a_long_close(broker, control, writers, topic):
    writers(status_master_interval="10ms", memory_budget="1MiB")
    start, stop = past_window()
    times = np.random.default_rng(1).integers(start * MS, stop * MS, (20, 100_000))
    for row in times:  # so disordered that closing has to sort them on disk
        broker.send(
            topic, Message(ess.serialise_se00("wave", 0, row[0], 0, 0, row, value_timestamps=row), row[0])
        )

    job_id = control.send_pl72(entry(stream("wave", "se00", topic)), start_time=start, stop_time=stop)

    control.wait_for_success(job_id)
    control.wait_for_wrdn(job_id)
    states = [job["state"] for status in control.list_reports("status") for job in status["jobs"]]
    assert states.count("closing") >= 2
    assert sum(
        s == "x5f2" and decode_state(m)["job_id"] == job_id for s, m in control.list_ess_messages()
    ) == len(states)


def test_writers_that_share_a_control_topic_answer_only_for_their_jobs(broker, control, writers):
    writers(max_jobs=1), writers(max_jobs=1)
    control_topic = broker.create_topic("control", partitions=3)
    jobs = [control.send_pl72(entry(), control_topic=control_topic) for _ in range(2)]
    owners = [control.wait_for_answ(job_id, control_topic).service_id for job_id in jobs]

    control.send_6s4t("nobody's", control_topic)
    for job_id in jobs:
        broker.send(
            control_topic, ess.serialise_6s4t(job_id, command_id=new_id(), stop_time=now_ms()), partition=2
        )

    assert [control.wait_for_wrdn(job_id, control_topic).service_id for job_id in jobs] == owners
    wait_until_idle(control)
    answers = [
        (m.job_id, m.service_id, m.outcome)
        for s, m in control.list_ess_messages(control_topic)
        if s == "answ"
    ]
    assert owners[0] != owners[1]
    assert sorted(answers) == sorted(2 * [(*pair, SUCCESS) for pair in zip(jobs, owners, strict=True)])


@pytest.mark.large_messages
def test_rejections_reach_the_control_topic_and_create_no_file(broker, control, writer, output):
    control_topic = broker.create_topic("control")
    (output / "taken.nxs").write_text("mine")
    invalid_starts = {
        "filename": (entry(), {"filename": ""}),
        "not valid JSON": ("{", {}),
        "unknown module": (entry(stream("x", "zz99", "t")), {}),
        "taken.nxs": (entry(), {"filename": "taken.nxs"}),
        "leaves the output directory": (entry(), {"filename": "../out.nxs"}),
        "no template": (entry(), {"instrument_name": "absent", "filename": "retry.nxs"}),
    }

    jobs = {
        expected_message: control.send_pl72(nodes, control_topic=control_topic, **fields)
        for expected_message, (nodes, fields) in invalid_starts.items()
    }
    missing_topic_job = control.send_pl72(entry(), control_topic=f"{control_topic}_absent")

    for expected_message, job_id in jobs.items():
        answ = control.wait_for_answ(job_id, control_topic)
        assert (answ.job_id, answ.action, answ.outcome) == (job_id, START, FAILURE)
        assert expected_message in answ.message
    assert "control_topic" in control.wait_for_answ(missing_topic_job).message
    wait_until_idle(control)
    assert [list_schemas(control, job_id, control_topic) for job_id in jobs.values()] == [
        ["pl72", "answ"]
    ] * len(jobs)
    assert [path.name for path in output.glob("*.nxs")] == ["taken.nxs"]
    start, stop = past_window()
    control.wait_for_success(
        control.send_pl72(entry(), filename="retry.nxs", start_time=start, stop_time=stop)
    )


def test_replays_report_their_errors_and_warnings(broker, control, writer, topic):
    start, stop = past_window()
    broker.send(topic, f144("motor", start * MS, 1), bytes(f144("motor", start * MS, 2))[:-8], kafka_ms=start)
    metadata = '{"proposal": 18446744073709551615}'
    window = {"start_time": start, "stop_time": stop}

    empty_stream_job = control.send_pl72(entry(stream("quiet", "f144", topic)), metadata=metadata, **window)
    absent = control.send_pl72(entry(stream("motor", "f144", f"{topic}_absent")), **window)

    good, bad = control.wait_for_wrdn(empty_stream_job), control.wait_for_wrdn(absent)
    assert (good.error_encountered, good.metadata) == (False, metadata)
    assert "stayed empty" in good.message
    assert control.wait_for_answ(absent).outcome == SUCCESS
    assert bad.error_encountered
    assert f"{topic}_absent" in bad.message
    wait_until_idle(control)
    for job_id in (empty_stream_job, absent):  # a job can finish before its first heartbeat is sent
        assert list_schemas(control, job_id) in (["pl72", "answ", "x5f2", "wrdn"], ["pl72", "answ", "wrdn"])


def test_single_topic_client(control, writers):
    writers(job_pool_topic=None)
    fields = {"control_topic": "", "broker": "127.0.0.1:1", "filename": "sinq.hdf"}

    job_id = control.send_pl72(entry(), control.command_topic, **fields)
    control.wait_for_x5f2(job_id=job_id, file_being_written="sinq.hdf")
    control.send_6s4t(job_id, command_id="", stop_time=now_ms())

    assert not control.wait_for_wrdn(job_id).error_encountered
    wait_until_idle(control)
    assert [m.outcome for s, m in control.list_ess_messages() if s == "answ"] == [SUCCESS, SUCCESS]


def test_file_writer_control_moves_the_stop_and_aborts(broker, control, writer, topic):
    start = now_ms() - 5000
    broker.send(topic, *(f144("motor", (start + i) * MS, i) for i in range(1000)))
    structure = entry(stream("motor", "f144", topic), mdat())

    job_id = control.send_pl72(
        structure, start_time=start, stop_time=start + TEN_YEARS, metadata="", control_topic=""
    )
    commands = [control.send_6s4t(job_id, stop_time=time) for time in (start + 3_600_000, 0)]

    assert [control.wait_for_answ(command).outcome for command in (job_id, *commands)] == [SUCCESS] * 3
    wrdn = control.wait_for_wrdn(job_id)
    assert (wrdn.error_encountered, json.loads(wrdn.metadata)) == (False, {})
    with h5py.File(wrdn.file_name) as file:
        assert read_values(file["entry/motor/value"]) == list(range(1000))
        assert np.datetime64(read_values(file["entry/end_time"]).rstrip("Z")).astype(int) <= now_ms()


@pytest.mark.large_messages
def test_start_too_large_for_the_control_topic_is_still_answered(broker, control, writer):
    control_topic = broker.create_topic("control", config={"max.message.bytes": "100000"})
    pixels = np.random.default_rng(1).permutation(1_000_000)
    start, stop = past_window()

    job_id = control.send_pl72(
        entry(dataset("pixels", pixels.tolist(), "int32")),
        control_topic=control_topic,
        start_time=start,
        stop_time=stop,
    )

    assert control.wait_for_answ(job_id, control_topic).outcome == SUCCESS
    with h5py.File(control.wait_for_wrdn(job_id, control_topic).file_name) as file:
        assert np.array_equal(file["entry/pixels"], pixels)


def test_sighup_exits_after_the_running_job(control, writer):
    job_id = control.send_pl72(entry())
    control.wait_for_answ(job_id)

    writer.signal(SIGHUP)
    control.send_6s4t(job_id)

    assert not control.wait_for_wrdn(job_id).error_encountered
    assert writer.wait() == 0


def test_commands_of_2017(broker, control, writer, topic):
    start, stop = past_window()
    broker.send(topic, f144("motor", start * MS, 1), f144("motor", stop * MS + 1, 2))
    older = {"type": "stream", "stream": {"writer_module": "f144", "topic": topic, "source": "motor"}}

    control.send(
        {
            "cmd": "FileWriter_new",
            "job_id": "run 7",
            "broker": "//127.0.0.1:1",
            "start_time": start,
            "stop_time": 0,
            "use_hdf_swmr": False,
            "file_attributes": {"file_name": "run7.nxs"},
            "nexus_structure": entry(group("motor", "NXlog", older)),
        }
    )
    control.send({"cmd": "filewriter_stop", "job_id": "run 7", "stop_time": stop})

    with h5py.File(control.wait_for_success("run 7")["path"]) as file:
        assert read_samples(file["entry/motor"]) == [(start * MS, 1)]
    assert [(a["cmd"], a["ok"]) for a in control.list_reports("answer")] == [("start", True), ("stop", True)]


def test_template(broker, control, writers, topic, tmp_path):
    static = entry(
        group("bank", "NXdetector", dataset("pixels", [1, 2, 3], "int32", note="template")),
        stream("motor", "f144", topic),
        mdat(),
    )
    (tmp_path / "static.json").write_text(json.dumps(static | {"template_version": "t1"}))
    template = tmp_path / "templates/loki/loki.hdf"
    template.parent.mkdir(parents=True)
    template_result = nxwriter("template", tmp_path / "static.json", "-o", template)
    assert template_result.returncode == 0, template_result.stderr
    original = template.read_bytes()
    writers(hdf_template_prefix=tmp_path / "templates")
    start, stop = past_window()
    broker.send(topic, f144("motor", start * MS, 1))
    dynamic = entry(
        group("bank", None, dataset("pixels", [9], note="run"), dataset("added", 4)),
        stream("motor", "f144", topic),
        link("pixels", "/entry/bank/pixels"),
        mdat(),
    )

    job_id = control.send_pl72(
        dynamic | {"dynamic_version": "d2"}, instrument_name="loki", start_time=start, stop_time=stop
    )

    with h5py.File(control.wait_for_success(job_id)["path"]) as file:
        assert (file.attrs["template_version"], file.attrs["dynamic_version"]) == ("t1", "d2")
        assert (read_values(file["entry/pixels"]), file["entry/pixels"].attrs["note"]) == ([1, 2, 3], "run")
        assert (file["entry/bank"].attrs["NX_class"], read_values(file["entry/bank/added"])) == (
            "NXdetector",
            4,
        )
        assert read_samples(file["entry/motor"]) == [(start * MS, 1)]
    assert template.read_bytes() == original


def test_template_made_by_another_program(broker, control, writers, topic, tmp_path):
    (tmp_path / "site").mkdir()
    with h5py.File(tmp_path / "site/site.hdf", "w", libver=("v110", "v110")) as file:
        file["entry/geometry"] = [1.0, 2.0]
        file["entry"].attrs["NX_class"] = "NXentry"
    writers(hdf_template_prefix=tmp_path)
    start, stop = past_window()
    broker.send(topic, f144("motor", start * MS, 1))
    structure = {"children": [group("entry", None, stream("motor", "f144", topic), link("g", "geometry"))]}

    job_id = control.send_pl72(structure, instrument_name="site", start_time=start, stop_time=stop)

    answ = control.wait_for_answ(job_id)
    assert (answ.outcome, answ.message) == (SUCCESS, "started")
    with h5py.File(control.wait_for_success(job_id)["path"]) as file:
        assert (read_values(file["entry/g"]), read_samples(file["entry/motor"])) == (
            [1, 2],
            [(start * MS, 1)],
        )
        assert "nxwriter_report" in file["entry"]


def test_6s4t_with_time_0_writes_the_backlog_and_closes_at_once(broker, control, writers, topic):
    writers(time_after_stop="1h")
    start = now_ms() - 1000
    job_id = control.send_pl72(entry(stream("motor", "f144", topic)), start_time=start)
    control.wait_for_x5f2(job_id=job_id)
    broker.send(topic, *(f144("motor", (start + i) * MS, i) for i in range(100)), kafka_ms=now_ms())

    control.send_6s4t(job_id, stop_time=0)

    with h5py.File(control.wait_for_wrdn(job_id).file_name) as file:
        assert read_values(file["entry/motor/value"]) == list(range(100))
    broker.send(topic, f144("motor", (start + 100) * MS, 100), kafka_ms=now_ms())
    assert control.wait_for_job(job_id, lambda job: "revision" in job)["revision"] == 2


def test_wrdn_spells_a_relative_prefix_as_given(control, writers, tmp_path):
    writers(hdf_output_prefix="./relative/")
    start, stop = past_window()

    job_id = control.send_pl72(entry(), filename="run.nxs", start_time=start, stop_time=stop)

    assert control.wait_for_wrdn(job_id).file_name == "./relative/run.nxs"
    assert control.wait_for_success(job_id)["path"] == str(tmp_path / "relative/run.nxs")


def test_rejection_is_also_sent_to_the_command_topic(broker, control, writer):
    control_topic = broker.create_topic("control")

    job_id = control.send_pl72("{", control_topic=control_topic)

    for answ in control.wait_for_answ(job_id), control.wait_for_answ(job_id, control_topic):
        assert (answ.action, answ.outcome, "not valid JSON" in answ.message) == (START, FAILURE, True)


@pytest.mark.parametrize("restart", [False, True])
def test_switched_run_stays_one_run_for_nicos(broker, control, writer, topic, restart):
    control_topic, start = broker.create_topic("control"), now_ms() - 1000
    broker.send(topic, *(f144("x", (start + i) * MS, i) for i in range(3)), kafka_ms=now_ms())
    first = control.send_pl72(
        entry(stream("x", "f144", topic)), control_topic=control_topic, start_time=start
    )
    control.wait_for_answ(first, control_topic)
    control.wait_for_answ(control.send_6s4t(first, control_topic, stop_time=start + TEN_YEARS), control_topic)

    second = control.switch(first, switch_time=start + 1)
    third = control.switch(second, switch_time=start + 2)

    def count_heartbeats():
        return sum(
            s == "x5f2" and decode_state(m)["job_id"] == first
            for s, m in control.list_ess_messages(control_topic)
        )

    control.wait_for_success(first)
    control.wait_for_wrdn(second, control_topic)
    if restart:
        assert writer.stop() == 0
        writer.start()
    heartbeat_count = count_heartbeats()
    control.wait(lambda: count_heartbeats() > heartbeat_count + 2, "heartbeats under the first id")
    assert "wrdn" not in list_schemas(
        control, first, control_topic
    )  # NICOS would forget the run, and never stop it

    stopped = control.wait_for_answ(
        control.send_6s4t(first, control_topic, stop_time=start + 3), control_topic
    )

    assert (stopped.job_id, stopped.status_code) == (first, 201)
    for job_id, expected in (first, [0]), (second, [0, 1]), (third, [1, 2]):
        wrdn = control.wait_for_wrdn(job_id, control_topic)
        with h5py.File(wrdn.file_name) as file:
            assert (wrdn.error_encountered, read_values(file["entry/x/value"])) == (False, expected)
    wait_until_idle(control)
    schemas = [schema for schema, _ in control.list_ess_messages(control_topic)]
    assert (schemas.count("answ"), schemas.count("wrdn")) == (3, 3)


def test_json_stop_for_the_first_id_reaches_the_successor(control, writer):
    first = control.send_pl72(entry())
    control.wait_for_answ(first)
    second = control.switch(first)
    control.wait_for_success(first)

    assert control.stop(first)["code"] == 201

    control.wait_for_success(second)
    assert control.send_request("stop", job_id=first)["code"] == 200
    assert [answer["code"] for answer in control.list_reports("answer", cmd="stop")] == [201, 200]


def test_last_heartbeat_before_a_restart_has_a_long_interval(broker, control, writers):
    writer, control_topic = writers(status_master_interval="1s"), broker.create_topic("control")
    job_id = control.send_pl72(entry(), control_topic=control_topic)
    control.wait_for_x5f2(control_topic, job_id=job_id)

    def list_intervals():
        return [
            m.update_interval for schema, m in control.list_ess_messages(control_topic) if schema == "x5f2"
        ]

    assert writer.stop() == 0
    control.wait(lambda: list_intervals()[-1] == 120_000, "the last heartbeat")
    writer.flags["status_master_interval"] = "1h"
    writer.start()

    control.wait(lambda: list_intervals()[-1] == 3_600_000, "a heartbeat that does not wait for the interval")


def test_run_fails_for_nicos_if_a_later_file_does(control, writer):
    first = control.send_pl72(entry())
    control.wait_for_answ(first)
    second = control.switch(first)

    control.stop(second, abort=True)

    wrdn = control.wait_for_wrdn(first)
    assert (wrdn.error_encountered, f'{second}.nxs", which failed: aborted' in wrdn.message) == (True, True)
    control.wait_for_success(first)
