"""A writer runs with exactly the ACLs in docs/operations.md, and reports each missing one."""

import re
import shutil
import socket
import urllib.error
import urllib.request

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from support import ROOT
from support.clock import MS, now_ms, wait_until
from support.cluster import Cluster
from support.control import Control
from support.messages import f144
from support.structure import entry, stream
from support.written import read_dataset

AUTHORIZER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("kafka"))
    try:
        cluster.start(secure=True, settings=AUTHORIZER)
        yield cluster
    finally:
        cluster.close()
        shutil.rmtree(cluster.directory)


def read_documented_acls():
    """The rows of the table under the heading "Kafka ACLs", as (resource, operation)."""
    section = (ROOT / "docs/operations.md").read_text().split("## Kafka ACLs")[1].split("\n## ")[0]
    rows = re.findall(r"(?m)^\| ([^|]+) \| (`[^|]+) \|", section)
    return [(resource, operation) for resource, cell in rows for operation in re.findall(r"`(\w+)`", cell)]


class Site:
    """One service's topics, with the documented ACLs for the cluster's SASL user."""

    def __init__(self, cluster):
        self.env, self.broker, self.control = cluster.env, cluster.broker, Control(cluster.broker)
        self.data_topic, self.control_topic = self.broker.create_topic(), self.broker.create_topic("control")
        self.names = {
            "Command topic": self.control.command_topic,
            "Pool topic": self.control.pool_topic,
            "Status topic": self.control.status_topic,
            "Each control topic": self.control_topic,
            "Each data topic": self.data_topic,
            "Pool group": self.control.pool_group,
        }
        for acl in read_documented_acls():
            self.set_acl(*acl, is_granted=True)

    def set_acl(self, resource, operation, is_granted):
        fields = (
            ResourceType.GROUP if resource == "Pool group" else ResourceType.TOPIC,
            self.names[resource],
            ResourcePatternType.LITERAL,
            f"User:{self.env['KAFKA_USER']}",
            "*",
            AclOperation[operation.upper()],
            AclPermissionType.ALLOW,
        )
        admin, selector = self.broker.admin, AclBindingFilter(*fields)
        changes = admin.create_acls([AclBinding(*fields)]) if is_granted else admin.delete_acls([selector])
        (change,) = changes.values()
        change.result()
        wait_until(lambda: bool(admin.describe_acls(selector).result()) == is_granted, "the ACL's change")

    def start_writer(self, writers):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.http_address = f"127.0.0.1:{probe.getsockname()[1]}"
        sasl = ["-X", "security.protocol", "SASL_SSL", "ssl.ca.location", self.env["KAFKA_CA"]]
        sasl += ["sasl.mechanism", "PLAIN", "sasl.username", self.env["KAFKA_USER"]]
        sasl += ["sasl.password", self.env["KAFKA_PASSWORD"]]
        return writers(
            *sasl, control=self.control, brokers=self.env["KAFKA_SASL_BROKERS"], http=self.http_address
        )

    def get_readiness(self):
        try:
            with urllib.request.urlopen(f"http://{self.http_address}/readyz") as response:
                return response.status, ""
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    def assert_not_ready(self, *expected_words):
        reason = self.control.wait_for_status(lambda status: status.get("not_ready"))["not_ready"]
        code, body = self.get_readiness()
        assert code == 503
        assert all(word in reason and word in body for word in expected_words), (reason, body)


@pytest.fixture
def site(cluster):
    return Site(cluster)


def test_documented_acls_suffice(site, writers):
    control, writer, start = site.control, site.start_writer(writers), now_ms()
    site.broker.send(site.data_topic, f144("x", (start - 3_600_000) * MS, 1), f144("x", start * MS + 1, 2))

    job = control.send_pl72(
        entry(stream("x", "f144", site.data_topic)), control_topic=site.control_topic, start_time=start
    )
    control.wait_for_x5f2(site.control_topic, job_id=job)
    assert writer.stop() == 0
    writer.start()
    stop = control.send_6s4t(job, site.control_topic, stop_time=start + 10)

    assert control.wait_for_answ(stop, site.control_topic).status_code == 201
    assert not control.wait_for_wrdn(job, site.control_topic).error_encountered
    assert read_dataset(control.wait_for_success(job), "x") == [1, 2]
    site.broker.send(site.data_topic, f144("x", (start + 1) * MS, 3))
    (revision,) = control.wait(lambda: control.list_reports("finished", revision=2), "the revision")
    assert (revision["ok"], read_dataset(revision, "x")) == (True, [1, 2, 3])
    assert control.send_request("stop", job_id="unknown")["code"] == 404
    assert site.get_readiness()[0] == 200
    assert "AUTHORIZATION_FAILED" not in writer.read_log()


@pytest.mark.parametrize("operation", ["Read", "Write"])
def test_start_with_a_forbidden_control_topic_is_refused(site, writers, output, operation):
    site.set_acl("Each control topic", operation, is_granted=False)
    site.start_writer(writers)

    answ = site.control.wait_for_answ(site.control.send_pl72(entry(), control_topic=site.control_topic))

    assert answ.status_code == 400
    assert f'control_topic: topic "{site.control_topic}": no {operation.upper()} permission' in answ.message
    assert list(output.glob("*.nxs")) == []


def test_job_whose_control_topic_becomes_unreadable_still_ends(site, writers):
    control, writer = site.control, site.start_writer(writers)
    job = control.send_pl72(entry(), control_topic=site.control_topic)
    control.wait_for_x5f2(site.control_topic, job_id=job)

    site.set_acl("Each control topic", "Read", is_granted=False)

    site.assert_not_ready(site.control_topic, "READ permission")
    assert "cannot read commands" in writer.read_log()
    control.stop(job)
    control.wait_for_success(job)
    control.wait_for_status(lambda status: "not_ready" not in status)


@pytest.mark.parametrize(
    ("resource", "cause"),
    [("Pool group", "GROUP_AUTHORIZATION_FAILED"), ("Pool topic", "AUTHORIZATION_FAILED")],
)
def test_writer_without_access_to_the_pool_is_not_ready_until_it_gets_it(site, writers, resource, cause):
    if resource == "Pool group":
        site.set_acl(resource, "Read", is_granted=False)
    writer = site.start_writer(writers)
    site.set_acl(resource, "Read", is_granted=False)

    site.assert_not_ready(site.names[resource], cause)
    assert cause in writer.read_log()

    job = site.control.send_pl72(entry())
    site.set_acl(resource, "Read", is_granted=True)
    assert site.control.wait_for_answ(job).status_code == 201
    site.control.wait_for_status(lambda status: "not_ready" not in status)
