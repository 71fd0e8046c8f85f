"""`nxcorrelate worker` through its socket, and `nxcorrelate live` from Kafka into a NeXus file."""

from itertools import batched, pairwise

import h5py
import numpy as np
import pytest
import streaming_data_types as ess
from numpy.testing import assert_allclose

from correlate_client import Receiver, Transmitter, WorkerError
from support.clock import MS, TIMEOUT_S, now_ms, sleep_until, wait_until
from support.correlate import (
    PLANTED_PAIR,
    SECOND,
    Services,
    compute_matrix,
    run_nxcorrelate,
    select_window,
    simulate_random_walks,
)
from support.messages import arrow, f142, f144, se00
from support.structure import entry, stream

NOON = 1_772_366_400 * SECOND


@pytest.fixture
def services(tmp_path):
    with Services(tmp_path) as services:
        yield services


def test_worker_with_a_python_client(services):
    worker = services.start_service("worker", "--listen", "127.0.0.1:0", "--max-computations", 2)
    address = worker.wait_for_address()
    logs = list(simulate_random_walks(NOON, 10, 20).values())
    windows = {"short": 2 * SECOND, "long": 8 * SECOND}
    receivers = {name: Receiver(address, name) for name in windows}
    transmitters = {name: Transmitter(address, name, window, len(logs)) for name, window in windows.items()}
    with pytest.raises(WorkerError, match="limit of 2 computations"):
        Transmitter(address, "third", SECOND, 1)

    for end in range(NOON + SECOND, NOON + 10 * SECOND, SECOND):
        ticks = [(n, *sample) for n, log in enumerate(logs) for sample in select_window(log, end, SECOND)]
        for name, window in windows.items():
            transmitters[name].send_ticks(ticks)
            transmitters[name].request_result(end, top=1, matrix=range(len(logs)))
            result = receivers[name].read_result()
            expected = np.array(compute_matrix(logs, end, window))
            assert result.end_ns == end
            assert_allclose(result.matrix, expected, rtol=0, atol=1e-9)
            (pair,) = result.pairs
            assert abs(pair.correlation) == pytest.approx(abs(np.triu(expected, 1)).max())
            assert pair.first_samples == len(select_window(logs[pair.first], end, window))
            transmitters[name].request_matrix(range(len(logs)))
            triangle = receivers[name].read_upper_triangle()
            assert_allclose(triangle, expected[np.triu_indices(len(logs))], rtol=0, atol=1e-9)

    transmitters["long"].request_findings(top=5)
    (finding,) = receivers["long"].read_findings()
    assert finding.pair[:4] == pair[:4]
    assert finding.pair.correlation < -0.6 and finding.significance > 3 and finding.lag_ns == 0

    transmitters["short"].send_frame(b"T", bytes(2**20 + 20))
    for connection in transmitters["short"], receivers["short"]:
        with pytest.raises(WorkerError, match="expected at most 1048576"):
            connection.read_frame(b"R")

    transmitters["long"].send_ticks([(0, NOON, 1.0), (0, end + 1, np.nan), (1, end + 1, np.nan)])
    transmitters["long"].request_result(end, top=0)
    transmitters["long"].close()
    assert receivers["long"].read_result() == (end, 1, 2, 0, [], [], [])
    with pytest.raises(EOFError):
        receivers["long"].read_result()


class LiveRun:
    """Simulated logs from 12 s ago until a minute from now, their topic, and the results of `live`."""

    WINDOW = 10 * SECOND

    def __init__(self, broker, services):
        self.broker, self.services = broker, services
        self.topic, self.output_topic = broker.create_topic("logs", 2), broker.create_topic("results")
        self.logs = simulate_random_walks((now_ms() - 12_000) * MS, 70, 20)
        self.listener = broker.listen(self.output_topic, ess.deserialise_da00)

    def send_as_f144(self):
        for index, (name, log) in enumerate(self.logs.items()):
            self.broker.send(self.topic, *(f144(name, *sample) for sample in log), partition=index % 2)

    def start_service(self, *args):
        return self.services.start_service(
            *("live", "--brokers", self.broker.address),
            *("--topic", self.topic, "--output-topic", self.output_topic),
            *("--window", "10s", "--every", "500ms", "--top", 7, "--matrix", ",".join(self.logs), *args),
        )

    def wait_for_results(self, kind, after_ns=0):
        """Return the end and the variables of each result so far, once one ends after after_ns."""

        def read_results():
            messages = [m for m in self.listener.read() if m.source_name == f"correlation_{kind}"]
            if messages and messages[-1].timestamp_ns > after_ns:
                return [(m.timestamp_ns, {v.name: v.data for v in m.data}) for m in messages]

        return wait_until(read_results, f"a result of correlation_{kind}")

    def check_matrix(self, end_ns, matrix):
        assert_allclose(matrix, compute_matrix(self.logs.values(), end_ns, self.WINDOW), rtol=0, atol=1e-9)


@pytest.fixture
def live(broker, services):
    return LiveRun(broker, services)


def decode_name(row):
    return bytes(row).rstrip(b"\0").decode()


def test_planted_correlation_from_kafka_into_a_file(writer, control, live):
    live.send_as_f144()
    live.start_service("--leeway", "500ms")
    first_end, _ = live.wait_for_results("pairs")[0]
    live.wait_for_results("significant", after_ns=first_end + 2 * SECOND)
    kinds = ["pairs", "matrix", "significant"]
    structure = entry(
        *(stream(kind, "da00", live.output_topic, f"correlation_{kind}") for kind in kinds),
        *(stream(name, "f144", live.topic) for name in live.logs),
    )
    path = control.run_job(structure, first_end // MS - 10_000, first_end // MS + 2000)["path"]

    with h5py.File(path) as file:
        pairs, matrix, significant = (file["entry"][kind] for kind in kinds)
        ends = pairs["time"][()].tolist()
        assert ends == matrix["time"][()].tolist()
        assert ends == list(range(first_end, first_end + 2 * SECOND + 1, 500 * MS))
        for row, end in enumerate(ends):
            assert {
                decode_name(pairs[name][row, 0]) for name in ("first_name", "second_name")
            } == PLANTED_PAIR
            assert pairs["correlation"][row, 0] < -0.7
            assert [decode_name(name) for name in matrix["name"][row]] == list(live.logs)
            live.check_matrix(end, matrix["correlation"][row])
        assert {
            decode_name(significant[name][0, 0]) for name in ("first_name", "second_name")
        } == PLANTED_PAIR
        assert significant["significance"][0, 0] > 3
        assert np.isnan(significant["significance"][0, -1])
    first_row = run_nxcorrelate("file", path).stdout.splitlines()[1].split()
    assert {first_row[1], first_row[3]} == {f"/entry/{name}" for name in PLANTED_PAIR}


def test_every_scalar_schema_is_correlated(live):
    monitor, field, motor, temperature = live.logs.values()
    live.logs = {"monitor": monitor, "field": field, "stage/x": motor, "cryostat/T": temperature}
    times_and_values = (zip(*chunk, strict=True) for chunk in batched(field, 7, strict=False))
    live.broker.send(
        live.topic,
        *(f142("monitor", *sample) for sample in monitor),
        *(se00("field", times, np.array(values)) for times, values in times_and_values),
        *(arrow("cryostat", time, T=value, absent=None) for time, value in temperature),
        *(arrow("stage", time, x=value) for time, value in motor),  # its Kafka times are whole ms
    )
    live.start_service("--time-column", "cryostat=t")
    end, variables = live.wait_for_results("matrix")[0]
    live.check_matrix(end, variables["correlation"])
    _, variables = live.wait_for_results("significant")[0]
    names = {decode_name(variables[name][0]) for name in ("first_name", "second_name")}
    assert names == {"monitor", "cryostat/T"}
    assert live.wait_for_results("pairs")[0][1]["skipped_samples"] == 0


def test_lag_is_published_and_printed(live):
    live.logs = {"field": live.logs["field"], "motor": live.logs["motor"]}
    live.logs["copy"] = [(time + SECOND // 2, value) for time, value in live.logs["field"]]
    live.send_as_f144()
    service = live.start_service("--print")
    _, variables = live.wait_for_results("significant")[0]
    assert [decode_name(variables[name][0]) for name in ("first_name", "second_name")] == ["field", "copy"]
    assert variables["lag"][0] == pytest.approx(0.5, abs=0.02)
    wait_until(lambda: " 0.5s " in service.stdout_path.read_text(), "the lag in the printed table")


def test_transactions_and_new_partitions_are_read(live):
    late_log = live.logs.pop("motor")
    live.send_as_f144()
    producer = live.broker.create_producer({"transactional.id": live.topic})
    producer.client.init_transactions()
    producer.client.begin_transaction()
    producer.send(live.topic, f144("field", now_ms() * MS + 1, 1e6))
    producer.client.abort_transaction()
    live.logs["motor"] = []
    live.start_service()
    end, variables = live.wait_for_results("matrix", after_ns=now_ms() * MS)[-1]
    live.check_matrix(end, variables["correlation"])

    live.broker.add_partitions(live.topic, 3)
    live.broker.send(live.topic, *(f144("motor", *sample) for sample in late_log), partition=2)
    wait_until(lambda: live.wait_for_results("matrix")[-1][1]["samples"][3] > 0, "the new partition's log")


def test_open_transaction_delays_results_without_changing_them(live):
    service = live.start_service("--leeway", "500ms")
    producer = live.broker.create_producer({"transactional.id": live.topic})
    producer.client.init_transactions()
    live.wait_for_results("pairs")
    producer.client.begin_transaction()
    producer.send(live.topic, f144("other", now_ms() * MS, 0.0))
    service.wait_for_log_entry("results are delayed")
    blocked_end, _ = live.wait_for_results("matrix")[-1]
    live.logs = {
        name: [sample for sample in log if sample[0] > blocked_end] for name, log in live.logs.items()
    }
    live.send_as_f144()
    producer.client.commit_transaction()
    for end, variables in live.wait_for_results("matrix", after_ns=blocked_end + 2 * SECOND):
        live.check_matrix(end, variables["correlation"])


def test_recreated_topic_is_read_from_its_start(live):
    live.broker.send(live.topic, *(f144("field", now_ms() * MS + n, 0.0) for n in range(3)))
    live.start_service("--leeway", "500ms")
    live.wait_for_results("pairs")
    live.broker.recreate_topic(live.topic)
    live.broker.send(live.topic, *(f144("motor", *sample) for sample in live.logs["motor"]))
    wait_until(lambda: live.wait_for_results("matrix")[-1][1]["samples"][2] > 100, "the new topic's log")


def test_late_samples_count_within_the_leeway(live):
    live.send_as_f144()
    service = live.start_service("--leeway", "5s")
    computed_end, _ = live.wait_for_results("pairs")[-1]
    delayed_time = now_ms() * MS + 1
    sleep_until(delayed_time // MS + 1000)
    delayed, late = f144("field", delayed_time, 0.0), f144("field", computed_end - 1, 1e6)
    live.broker.send(live.topic, delayed, late, kafka_ms=now_ms())
    live.logs["field"] = sorted([*live.logs["field"], (delayed_time, 0.0)])

    for end, variables in live.wait_for_results("matrix", after_ns=delayed_time):
        live.check_matrix(end, variables["correlation"])
    assert sum(variables["late_samples"] for _, variables in live.wait_for_results("pairs")) == 1
    assert service.wait_for_log_entry("after their window")["last_source"] == "field"
    service.process.terminate()
    assert service.process.wait(TIMEOUT_S) == 0


def test_window_is_refilled_after_a_worker_restart(live, services):
    live.send_as_f144()
    worker = services.start_service("worker", "--listen", "127.0.0.1:0")
    address = "{}:{}".format(*worker.wait_for_address())
    service = live.start_service("--leeway", "500ms", "--worker", address)
    live.wait_for_results("matrix")
    worker.kill()
    service.wait_for_log_entry("interrupted")
    services.start_service("worker", "--listen", address)

    results = live.wait_for_results("matrix", after_ns=(now_ms() + 1000) * MS)
    assert {later - earlier for (earlier, _), (later, _) in pairwise(results)} == {500 * MS}
    for end, variables in results:
        live.check_matrix(end, variables["correlation"])


def test_absent_topic_is_rejected(broker):
    completed = run_nxcorrelate("live", "--brokers", broker.address, "--topic", "no_such_logs", check=False)
    assert completed.returncode == 1
    assert 'topic "no_such_logs"' in completed.stderr
