"""The example topology of deploy/storm, on a local Apache Storm, against the estimator's definition."""

import ipaddress
import json
import subprocess
from contextlib import contextmanager, suppress
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pytest

from support import ROOT
from support.clock import MS, now_ms, wait_until
from support.correlate import (
    PLANTED_PAIR,
    SECOND,
    Services,
    compute_hayashi_yoshida,
    select_window,
    simulate_random_walks,
)
from support.messages import f144

MODULE = ROOT / "deploy/storm"
WINDOW, PERIOD = 10 * SECOND, SECOND
STORM_TIMEOUT_S = 300
VALUE_TYPES = {"monitor": np.float64, "field": np.float32, "motor": np.int16, "temperature": np.float64}


@contextmanager
def run_local_storm(directory, overrides):
    settings = directory / "topology.properties"
    lines = [f"{key}={value}\n" for key, value in overrides.items()]  # a later line replaces an earlier one
    settings.write_text((MODULE / "example.properties").read_text() + "".join(lines))
    target = MODULE / "target"
    classpath = [target / "test-classes", target / "nxcorrelate-storm-all.jar"]
    classpath.append((target / "test-classpath").read_text())
    command = [
        *("java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx1g"),
        *(f"-Djava.io.tmpdir={directory}", "-Djava.net.preferIPv4Stack=true"),
        *(
            "-cp",
            ":".join(map(str, classpath)),
            "nxwriter.storm.LocalStorm",
            settings,
            directory / "zookeeper",
        ),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=directory) as process:
        try:
            yield process
        finally:
            process.kill()


def list_listening_addresses(pid):
    descriptors = set()
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # closed since the listing
            descriptors.add(str(path.readlink()))
    addresses = []
    for row in map(str.split, Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]):
        if row[3] == "0A" and f"socket:[{row[9]}]" in descriptors:
            addresses.append(ipaddress.ip_address(bytes.fromhex(row[1].split(":")[0])[::-1]))
    return addresses


def test_topology_matches_the_definition_across_a_worker_restart(broker, tmp_path):
    topic, output_topic = broker.create_topic("logs", 2), broker.create_topic("results")
    listener = broker.listen(output_topic, json.loads)
    start_ns = (now_ms() - 20_000) * MS
    logs = {
        name: [(time, VALUE_TYPES[name](value - 300).item()) for time, value in log]
        for name, log in simulate_random_walks(start_ns, 2 * STORM_TIMEOUT_S, 20).items()
    }
    sent_until_ns = start_ns - 1

    def send_samples_ahead():
        """Keep the topic filled until 30 to 50 s from now, so that no sample can be late."""
        nonlocal sent_until_ns
        if sent_until_ns < now_ms() * MS + 30 * SECOND:
            end_ns = now_ms() * MS + 50 * SECOND
            for index, (name, log) in enumerate(logs.items()):
                samples = select_window(log, end_ns, end_ns - sent_until_ns)
                messages = (f144(name, time, VALUE_TYPES[name](value)) for time, value in samples)
                broker.send(topic, *messages, partition=index % 2)
            sent_until_ns = end_ns

    def wait_for_results(kind, after_ns):
        def read_results():
            assert storm.poll() is None
            send_samples_ahead()
            results = [result for result in listener.read() if kind in result]
            return results if results and results[-1]["end"] > after_ns else None

        return wait_until(read_results, f"a result with {kind}", STORM_TIMEOUT_S)

    truncated = bytes(f144("monitor", now_ms() * MS, 1e6))[:20]
    broker.send(topic, truncated, f144("unlisted", now_ms() * MS, 1.0), f144("field", now_ms() * MS, [1, 2]))
    send_samples_ahead()
    with Services(tmp_path) as services:
        worker = services.start_service("worker", "--listen", "127.0.0.1:0")
        host, port = worker.wait_for_address()
        overrides = {
            "kafka.bootstrap.servers": broker.address,
            "input.topic": topic,
            "output.topic": output_topic,
            "worker.host": host,
            "worker.port": port,
            "logs": ",".join(logs),
            "window": "PT10S",
        }
        with run_local_storm(tmp_path, overrides) as storm:
            wait_for_results("pairs", 0)
            addresses = list_listening_addresses(storm.pid)
            assert addresses and all(address.is_loopback for address in addresses)

            worker.kill()
            outage_end_ms = now_ms() + 3000
            wait_until(lambda: now_ms() > outage_end_ms, "windows to end during the outage")
            services.start_service("worker", "--listen", f"{host}:{port}")
            searches = wait_for_results("significant", now_ms() * MS)
            results = wait_for_results("pairs", 0)

    for sequence in results, searches:
        assert {later["end"] - earlier["end"] for earlier, later in pairwise(sequence)} == {PERIOD}
    for result in results:
        windows = {name: select_window(log, result["end"], WINDOW) for name, log in logs.items()}
        expected = [
            {
                "first_name": first,
                "second_name": second,
                "first_samples": len(windows[first]),
                "second_samples": len(windows[second]),
                "correlation": compute_hayashi_yoshida(windows[first], windows[second]),
            }
            for first, second in combinations(logs, 2)
        ]
        expected.sort(key=lambda pair: -abs(pair["correlation"]))
        assert result["pairs"] == [pytest.approx(pair, abs=1e-9) for pair in expected]
    for search in searches:
        best = search["significant"][0]
        assert {best["first_name"], best["second_name"]} == PLANTED_PAIR
        assert best["significance"] > 3 and best["standard_error"] < 0.2 and abs(best["lag"]) < best["scale"]
