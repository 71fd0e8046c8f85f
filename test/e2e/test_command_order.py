"""Each command is answered once, and applied if it follows its start, regardless of its sender's clock."""

from collections import Counter

import pytest
import streaming_data_types as ess

from support.clock import MS, now_ms, past_window
from support.control import get_stream_counts, new_id
from support.jobs import SHORT_INTERVALS
from support.messages import f144
from support.structure import dataset, entry, stream

HOUR_MS = 3_600_000


def send_command(control, cmd, kafka_ms=None, topic=None, **keys):
    command_id = new_id()
    control.send({"cmd": cmd, "command_id": command_id} | keys, topic, kafka_ms)
    return command_id


def get_answer_code(control, command_id):
    return control.wait_for_answer(command_id=command_id)["code"]


def assert_none_answered_twice(control):
    topics = control.command_topic, control.pool_topic  # the pool resolves all earlier commands before these
    for marker in [send_command(control, "stop", topic=topic, job_id="marker") for topic in topics]:
        assert get_answer_code(control, marker) == 404
    assert set(Counter(answer["command_id"] for answer in control.list_reports("answer")).values()) == {1}


def test_commands_from_a_slow_clock_are_applied(control, writers):
    writers(max_jobs=8)
    start_ms = now_ms()
    for topic, kafka_ms in (None, start_ms - 30_000), (control.pool_topic, start_ms - HOUR_MS), (None, -1):
        stopped, aborted, switched = (control.start(entry(), topic=topic) for _ in range(3))
        successor = new_id()
        commands = [
            send_command(control, "stop", kafka_ms, job_id=stopped),
            send_command(control, "stop", kafka_ms, job_id=aborted, abort=True),
            send_command(
                control, "switch", kafka_ms, job_id=switched, new_job_id=successor, file_name=successor
            ),
            send_command(control, "stop", kafka_ms, job_id=successor),
        ]
        assert [get_answer_code(control, command) for command in commands] == [201] * 4
        assert control.wait_for_finished(aborted)["message"] == "aborted"
        for job in stopped, switched:
            finished = control.wait_for_success(job)
            assert finished["stop_time"] >= finished["start_time"] >= start_ms
        assert control.wait_for_success(successor)["stop_time"] >= start_ms
        assert get_answer_code(control, send_command(control, "stop", kafka_ms, job_id=stopped)) == 200

    job = control.send_pl72(entry())
    control.wait_for_answ(job)
    control.send(ess.serialise_6s4t(job, command_id="slow", stop_time=0), kafka_ms=start_ms - HOUR_MS)
    assert control.wait_for_answ("slow").status_code == 201
    assert control.wait_for_success(job)["stop_time"] >= start_ms
    assert_none_answered_twice(control)


def test_commands_from_a_slow_clock_wait_for_the_next_writer(control, writer):
    start, stop = past_window()
    slow_clock_ms = now_ms() - HOUR_MS
    running = control.start(entry(), topic=control.pool_topic, start_time=start)
    moved = send_command(control, "stop", slow_clock_ms, job_id=running, stop_time=now_ms() + HOUR_MS)
    assert get_answer_code(control, moved) == 201
    control.wait_for_job(running)
    control.wait_for_job(running)  # by now the writer has recorded that Kafka acknowledged the answer
    writer.kill()

    keys = {"job_id": "waiting", "file_name": "waiting.nxs", "nexus_structure": entry(), "start_time": start}
    commands = [
        send_command(control, "start", topic=control.pool_topic, **keys),
        send_command(control, "stop", slow_clock_ms, job_id="waiting", stop_time=stop),
        send_command(control, "stop", slow_clock_ms, job_id=running, stop_time=stop),
    ]
    writer.start()

    assert [get_answer_code(control, command) for command in commands] == [201] * 3
    assert [control.wait_for_success(job)["stop_time"] for job in (running, "waiting")] == [stop, stop]
    assert_none_answered_twice(control)


def test_abort_before_the_start_is_not_applied_however_fast_its_clock(control, writer):
    start, stop = past_window()
    refused = send_command(control, "stop", now_ms() + 30_000, job_id="run", abort=True)
    assert get_answer_code(control, refused) == 404
    control.run_job(entry(), start, stop, job_id="run", topic=control.pool_topic)

    overtaking = send_command(control, "stop", now_ms() + 30_000, job_id="next", abort=True)
    control.run_job(entry(), start, stop, job_id="next")
    assert get_answer_code(control, overtaking) in (404, 409)
    assert_none_answered_twice(control)


@pytest.mark.parametrize("pooled", [False, True])
def test_job_run_again_is_not_ended_by_the_stops_of_its_earlier_run(
    broker, control, writer, topic, output, pooled
):
    start, stop = past_window()
    broker.send(topic, *(f144("x", (start + n) * MS, n) for n in range(10)))
    structure = entry(stream("x", "f144", topic))
    keys = {"job_id": "run", "start_time": start, "topic": control.pool_topic if pooled else None}
    control.start(structure, **keys)
    control.stop("run", stop_time=start + 2)
    control.wait_for_success("run")
    control.stop("run", stop_time=start + 2)
    (output / "run.nxs").unlink()

    control.start(structure, stop_time=stop, **keys)

    (second_report,) = control.wait(lambda: control.list_reports("finished")[1:], "the second run")
    assert (
        second_report["ok"],
        second_report["stop_time"],
        get_stream_counts(second_report, "/entry/x")["written"],
    ) == (True, stop, 10)
    assert_none_answered_twice(control)


def test_full_writer_refuses_an_invalid_command_for_its_job(control, writers):
    writers(max_jobs=1)
    job = control.start(entry())
    unknown = send_command(control, "stop", job_id="unknown")

    answer = control.send_request("stop", job_id=job, stop_time=now_ms() // 1000)
    assert (answer["code"], answer["message"].split(":")[0]) == (400, "stop_time")
    assert control.send_request("switch", job_id=job)["code"] == 400
    assert control.wait_for_answ(control.send_6s4t(job, stop_time=now_ms() // 1000)).status_code == 400

    control.stop(job)
    control.wait_for_success(job)
    assert get_answer_code(control, unknown) == 404
    assert_none_answered_twice(control)


@pytest.mark.large_messages
def test_large_pl72_is_echoed_and_hides_no_command_behind_it(broker, control, writers):
    writers(service_name="named")
    start, stop = past_window()
    structure = entry(dataset("zeros", [0] * 3_000_000, "int8"))
    only_compressed = broker.create_topic("control", config={"max.message.bytes": "2000000"})

    for topic in control.command_topic, only_compressed:
        large = control.send_pl72(structure, control_topic=topic, start_time=start)
        control.send_6s4t(large, topic, stop_time=stop)
        control.run_job(entry(), start, stop, service_id="named")

        assert control.wait_for_success(large)["stop_time"] == stop
        control.wait_for_wrdn(large, topic)
        assert [m.job_id for schema, m in control.list_ess_messages(topic) if schema == "pl72"] == [large]


def test_one_full_writer_answers_a_stop_for_a_finished_job(control, writers, output):
    for _ in range(2):
        writers(max_jobs=1, **SHORT_INTERVALS)
    finished_job = control.start(entry())
    control.stop(finished_job)
    control.wait_for_success(finished_job)
    running_jobs = [control.start(entry()) for _ in range(2)]

    assert control.stop(finished_job, command_id="repeated")["code"] == 200

    # The pool reads the stop only now, and must not apply it to a new job with the same id.
    (output / f"{finished_job}.nxs").unlink()
    rerun = {"cmd": "start", "job_id": finished_job, "file_name": "rerun.nxs", "nexus_structure": entry()}
    control.send(rerun | {"command_id": "rerun"}, control.pool_topic)
    control.wait_for_status(lambda status: status["waiting"])
    control.stop(running_jobs[0])
    assert control.wait_for_answer(command_id="rerun")["code"] == 201
    control.stop(running_jobs[1])
    assert control.send_request("stop", job_id="unknown")["code"] == 404
    assert control.wait_for_job(finished_job)["stop_time"] is None
    assert len(control.list_reports("answer", command_id="repeated")) == 1
