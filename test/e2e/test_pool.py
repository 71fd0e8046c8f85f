"""Several writers share the starts through Kafka's consumer group."""

import json
from collections import Counter

import confluent_kafka as kafka
import h5py
import streaming_data_types as ess

from support.clock import MS, now_ms, past_window
from support.messages import f144
from support.nexus import read_samples
from support.structure import entry, stream


def test_three_writers_write_each_of_30_jobs_once(broker, control, writers, topic, tmp_path):
    # Each has a directory of its own, as on three machines, so that only the group coordinates them.
    pool = [writers(hdf_output_prefix=tmp_path / f"machine{n}", max_jobs=2, wait=False) for n in range(3)]
    for writer in pool:
        writer.wait_for_status()
    start, _ = past_window()
    broker.send(topic, *(f144(f"motor{n}", start * MS, n) for n in range(30)))
    jobs = [f"job{n}" for n in range(30)]

    for n, job_id in enumerate(jobs):
        structure = json.dumps(entry(stream("motor", "f144", topic, f"motor{n}")))
        stop = 0 if n < 6 else start + 1000  # the first six fill every slot until they are stopped
        pl72 = ess.serialise_pl72(job_id, f"{job_id}.nxs", start, stop, nexus_structure=structure)
        broker.send(control.pool_topic, pl72, partition=n % 4)
        if n < 6:
            control.wait_for_answ(job_id)
    for job_id in jobs[:6]:
        control.send_6s4t(job_id, stop_time=start + 1000)

    for n, job_id in enumerate(jobs):
        with h5py.File(control.wait_for_success(job_id)["path"]) as file:
            assert read_samples(file["entry/motor"]) == [(start * MS, n)]
    for writer in pool:
        assert writer.stop() == 0
    assert sorted(path.stem for path in tmp_path.glob("machine*/*.nxs")) == sorted(jobs)
    answers = control.list_reports("answer", cmd="start")
    assert sorted(answer["job_id"] for answer in answers) == sorted(jobs)
    assert Counter(a["service_id"] for a in answers[:6]) == {writer.service_id: 2 for writer in pool}


def test_start_and_its_stop_wait_while_the_writer_is_full(control, writers):
    writers(max_jobs=1)
    running = control.send_pl72(entry())
    control.wait_for_answ(running)

    waiting = control.send_pl72(entry())
    stop = now_ms() + 1
    early = control.send_6s4t(waiting, stop_time=stop)
    control.wait_for_status()
    assert control.list_reports("answer", job_id=waiting) == []
    control.stop(running)

    assert control.wait_for_answ(early).status_code == 201
    assert control.wait_for_success(waiting)["stop_time"] == stop


def test_start_sent_right_after_the_first_heartbeat_or_between_writers_is_taken(control, writers):
    start, stop = past_window()
    first = writers(wait=False)
    control.wait_for_x5f2()
    control.wait_for_success(control.send_pl72(entry(), start_time=start, stop_time=stop))
    assert first.stop() == 0

    job_id = control.send_pl72(entry(), start_time=start, stop_time=stop)
    writers()

    control.wait_for_success(job_id)
    assert len(control.list_reports("answer")) == 2


def test_group_continues_from_the_offsets_of_kafka_to_nexus(broker, control, writers):
    start, stop = past_window()
    _, waiting = (control.send_pl72(entry(), start_time=start, stop_time=stop) for _ in range(2))
    kafka_to_nexus_consumer = kafka.Consumer(
        {"bootstrap.servers": broker.address, "group.id": control.pool_group}
    )
    kafka_to_nexus_consumer.commit(
        offsets=[kafka.TopicPartition(control.pool_topic, 0, 1)], asynchronous=False
    )
    kafka_to_nexus_consumer.close()

    writers()

    control.wait_for_success(waiting)
    assert [answer["job_id"] for answer in control.list_reports("answer")] == [waiting]


def test_service_id_picks_the_writer_of_a_json_start_only(control, writers):
    named, other = writers(service_name="loki"), writers()
    start, stop = past_window()

    for given, chosen in (("loki", named), (named.service_id, named), (other.service_id, other)):
        assert control.run_job(entry(), start, stop, service_id=given)["service_id"] == chosen.service_id
    control.wait_for_success(
        control.send_pl72(entry(), service_id="gone-pid:1-0000", start_time=start, stop_time=stop)
    )

    assert len(control.list_reports("answer")) == 4


def test_early_repeated_and_late_commands(control, writers, output):
    writers(), writers()
    start, stop = past_window()
    assert control.send_request("stop", job_id="unknown")["code"] == 404

    control.send({"cmd": "stop", "job_id": "overtaken", "stop_time": stop})
    control.start(entry(), job_id="overtaken", start_time=start)
    assert control.wait_for_success("overtaken")["stop_time"] == stop

    repeated_start = {"job_id": control.start(entry(), job_id="run"), "nexus_structure": entry()}
    assert control.send_request("start", file_name="run.nxs", **repeated_start)["code"] == 200
    assert control.send_request("start", file_name="other.nxs", **repeated_start)["code"] == 409
    control.stop("run")
    control.wait_for_success("run")
    assert control.send_request("start", file_name="run.nxs", **repeated_start)["code"] == 200
    assert control.send_request("stop", job_id="run")["code"] == 200
    assert control.send_request("stop", job_id="run", stop_time=now_ms() + 60_000)["code"] == 409

    assert sorted(path.name for path in output.glob("*.nxs")) == ["overtaken.nxs", "run.nxs"]
    assert max(Counter(answer["command_id"] for answer in control.list_reports("answer")).values()) == 1
