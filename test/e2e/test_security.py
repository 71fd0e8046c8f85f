"""An ESS site's settings: SASL and TLS against Apache Kafka, its ini file, Graphite and the state probe."""

import json
import re
import socket
import subprocess
from pathlib import Path

import h5py
import pytest

from support.clock import MS, TIMEOUT_S, past_window, wait_until
from support.control import Control
from support.messages import f144
from support.nexus import read_samples
from support.structure import entry, stream
from support.writer import BINARY, nxwriter

KEY_PASSWORD = "open-sesame-4711"


def make_sasl_flags(env, mechanism):
    return [
        *("-X", "security.protocol", "SASL_SSL", "ssl.ca.location", env["KAFKA_CA"]),
        *("-X", "sasl.mechanism", mechanism, "sasl.username", env["KAFKA_USER"]),
    ]


def list_auth_methods(env, directory):
    """The arguments and keywords of a writer for each way to authenticate."""
    password, brokers = env["KAFKA_PASSWORD"], env["KAFKA_SASL_BROKERS"]
    yield [*make_sasl_flags(env, "PLAIN"), "sasl.password", password], {"brokers": brokers}
    yield (
        make_sasl_flags(env, "SCRAM-SHA-256"),
        {"brokers": brokers, "env": {"NXWRITER_KAFKA_CONFIG_SASL_PASSWORD": password}},
    )

    (directory / "site.ini").write_text(
        f"""; as kafka-to-nexus reads it
        brokers="{brokers}"
        time-before-start=0.5 min
        kafka-metadata-max-timeout=10 sec
        kafka-error-timeout=1h
        kafka-poll-timeout=100ms
        data-flush-interval=10
        max-queued-writes=1000
        kafka-config=security.protocol sasl_ssl ssl.ca.location {env["KAFKA_CA"]} message.max.bytes 314572800
        kafka-config=[sasl.mechanisms, SCRAM-SHA-512, sasl.username, {env["KAFKA_USER"]}]
        kafka-config=sasl.password "{password}"
        """
    )
    yield ["-c", str(directory / "site.ini")], {"brokers": None}

    key = directory / "encrypted.key"
    encrypt = ["pkcs8", "-topk8", "-in", env["KAFKA_KEY"], "-out", key, "-passout", f"pass:{KEY_PASSWORD}"]
    subprocess.run(["openssl", *encrypt], check=True)
    certificate = [
        *("-X", "security.protocol", "SSL", "ssl.ca.pem", Path(env["KAFKA_CA"]).read_text()),
        *("ssl.certificate.location", env["KAFKA_CERT"], "ssl.key.location", str(key)),
        *("ssl.key.password", KEY_PASSWORD),
    ]
    yield certificate, {"brokers": env["KAFKA_SSL_BROKERS"]}


def read_auth_error(control, directory, brokers, *args):
    """The error that a writer logs when it cannot authenticate."""
    flags = ["--brokers", brokers, "--command-status-topic", control.command_topic, "-v", "warning"]
    with subprocess.Popen(
        [BINARY, *flags, *args], cwd=directory, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            return process.stderr.readline()
        finally:
            process.kill()


def test_sasl_and_tls(clusters, writers, output, tmp_path):
    cluster = clusters(secure=True)
    env, control, topic = cluster.env, Control(cluster.broker), cluster.broker.create_topic()
    start, stop = past_window()
    cluster.broker.send(topic, f144("motor", start * MS, 1))
    shown = []

    for args, flags in list_auth_methods(env, tmp_path):
        writer = writers(*args, control=control, verbosity="Trace", **flags)
        job_id = control.send_pl72(entry(stream("motor", "f144", topic)), start_time=start, stop_time=stop)
        with h5py.File(control.wait_for_success(job_id)["path"]) as file:
            assert read_samples(file["entry/motor"]) == [(start * MS, 1)]
        assert writer.stop() == 0
        shown.append(writer.read_log())
    assert shown[2].count("message.max.bytes") == 1

    wrong, brokers = ["sasl.password", f"not-{env['KAFKA_PASSWORD']}"], env["KAFKA_SASL_BROKERS"]
    shown.append(read_auth_error(control, tmp_path, brokers, *make_sasl_flags(env, "SCRAM-SHA-256"), *wrong))
    assert "SASL_AUTHENTICATION_FAILED" in shown[-1]
    shown.append(
        read_auth_error(control, tmp_path, env["KAFKA_SSL_BROKERS"], "-X", "security.protocol", "SSL")
    )
    assert "unknown authority" in shown[-1]

    shown += [json.dumps(control.list_reports(kind)) for kind in ("answer", "status", "finished")]
    shown += [str(control.list_ess_messages())]
    shown += [path.read_text("latin-1") for path in output.rglob("*") if path.is_file()]
    assert [text for text in shown if env["KAFKA_PASSWORD"] in text or KEY_PASSWORD in text] == []


@pytest.mark.parametrize("key", ["security.protocl", "sasl.kerberos.keytab", "ssl.keystore.password"])
def test_unknown_security_key_is_an_error(control, tmp_path, key):
    flags = ["--brokers", control.broker.address, "--command-status-topic", control.command_topic]

    refused = nxwriter(*flags, "-X", key, "hunter2", cwd=tmp_path)

    assert refused.returncode != 0
    assert key in refused.stderr
    assert "hunter2" not in refused.stderr


def read_all(connection):
    with connection, connection.makefile() as lines:
        return lines.read()


def test_graphite_and_state_probe(broker, control, writers, topic):
    with socket.create_server(("127.0.0.1", 0)) as free:
        probe = free.getsockname()
    start, _ = past_window()
    broker.send(topic, f144("motor", start * MS, 1))

    def read_probe():
        ((name, value),) = json.loads(read_all(socket.create_connection(probe, TIMEOUT_S)))[0].items()
        assert re.fullmatch(r"kafka-to-nexus\.[^.]+\.loki\.worker_state", name)
        return value

    def read_next_metrics():
        lines = read_all(carbon.accept()[0]).splitlines()
        matches = [re.fullmatch(r"kafka-to-nexus\.[^.]+\.loki\.(\S+) (\d+) \d{10}", line) for line in lines]
        return {match[1]: int(match[2]) for match in matches}

    with socket.create_server(("127.0.0.1", 0)) as carbon:
        carbon.settimeout(TIMEOUT_S)
        writers(
            service_name="loki",
            grafana_carbon_address="{}:{}".format(*carbon.getsockname()),
            metric_server_port="{}:{}".format(*probe),
        )
        assert read_probe() == 0
        control.start(entry(stream("motor", "f144", topic)), start_time=start)
        assert read_probe() == 1
        expected = {
            "worker_state": 1,
            "total_writes_finished": 0,
            "stream.writer.writes_done": 1,
            f"{topic}.partition_0.received": 1,
            f"{topic}.partition_0.motor_f144.sent": 1,
        }
        wait_until(lambda: expected.items() <= read_next_metrics().items(), f"the figures {expected}")
