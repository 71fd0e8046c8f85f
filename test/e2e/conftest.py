"""Fixtures. Each test has its own topics, group, writers and directory, so tests can run in parallel."""

import os
import shutil
import subprocess
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

pytest.register_assert_rewrite("support")

from support.broker import LARGE_MESSAGES, Broker, make_unique_name  # noqa: E402
from support.cluster import Cluster  # noqa: E402
from support.control import Control  # noqa: E402
from support.ingest import Ingest  # noqa: E402
from support.jobs import SHORT_INTERVALS  # noqa: E402
from support.writer import Writer  # noqa: E402

WRITERS = pytest.StashKey[list[Writer]]()
LOG_TAIL = 20_000


@pytest.fixture(scope="session")
def brokers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The address in KAFKA_BROKERS, or else that of a node started for this process."""
    with ExitStack() as cleanup:
        address = os.environ.get("KAFKA_BROKERS")
        yield address or _start_cluster(cleanup, tmp_path_factory.mktemp("kafka")).env["KAFKA_BROKERS"]


@pytest.fixture
def broker(request: pytest.FixtureRequest, brokers: str) -> Iterator[Broker]:
    """The shared cluster, which no test may disturb."""
    broker = Broker(brokers, LARGE_MESSAGES if request.node.get_closest_marker("large_messages") else None)
    yield broker
    broker.close()
    broker.delete_topics()


@pytest.fixture
def clusters(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., Cluster]]:
    """Starts private clusters, with the options of Cluster.start."""
    with ExitStack() as cleanup:
        yield lambda **options: _start_cluster(cleanup, tmp_path_factory.mktemp("kafka"), **options)


@pytest.fixture
def topic(broker: Broker) -> str:
    """An empty topic of one partition."""
    return broker.create_topic()


@pytest.fixture
def control(broker: Broker) -> Control:
    return Control(broker)


@pytest.fixture
def output(tmp_path: Path) -> Path:
    """The output directory that a test's writers share."""
    directory = tmp_path / "output"
    directory.mkdir()
    return directory


@pytest.fixture
def writers(request: pytest.FixtureRequest, output: Path, tmp_path: Path) -> Callable[..., Writer]:
    """Starts writers, with the arguments of Writer. On a private cluster, give control=Control(...)."""
    started = request.node.stash.setdefault(WRITERS, [])

    def start(*args: str, control: Control | None = None, wait: bool = True, **flags: Any) -> Writer:
        control = control or request.getfixturevalue("control")
        writer = Writer(control, output, tmp_path / f"{make_unique_name('writer')}.log", *args, **flags)
        writer.start(wait=False)
        started.append(writer)
        # Registered last, so that the writer ends before its topics and cluster do.
        request.node.addfinalizer(lambda: _stop_writer(writer))
        if wait:
            writer.wait_for_status()
        return writer

    return start


@pytest.fixture
def writer(writers: Callable[..., Writer]) -> Writer:
    """A running writer that listens to the control fixture."""
    return writers()


@pytest.fixture
def disk(tmp_path: Path) -> Iterator[SimpleNamespace]:
    """A tmpfs of 64 MiB, mounted in a user namespace so that it needs no privileges."""
    script = 'mount -t tmpfs -o size=64m tmpfs "$0" && echo && exec cat'
    (directory := tmp_path / "disk").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, directory], **pipes
    ) as process:
        if not process.stdout.readline():
            pytest.skip(f"this system lets no user mount a tmpfs: {process.stderr.read().decode()}")
        wrapper = [
            "nsenter",
            f"--target={process.pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
        ]
        flags = SHORT_INTERVALS | {"wrapper": wrapper, "hdf_output_prefix": directory}
        yield SimpleNamespace(directory=Path(f"/proc/{process.pid}/root{directory}"), flags=flags)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        for writer in item.stash.get(WRITERS, []):
            report.sections.append((f"Log {writer.log_path}", writer.read_log()[-LOG_TAIL:]))
    return report


def _start_cluster(cleanup: ExitStack, directory: Path, **options: Any) -> Cluster:
    cluster = Cluster(directory)
    cleanup.callback(shutil.rmtree, directory)
    cleanup.callback(cluster.close)
    cluster.start(**options)
    return cluster


def _stop_writer(writer: Writer) -> None:
    writer.check_alive()
    writer.kill()


@pytest.fixture
def start_ingest(tmp_path: Path) -> Iterator[Callable[..., Ingest]]:
    """Starts nxingest processes, and kills them after the test."""
    started = []

    def start(**flags: Any) -> Ingest:
        started.append(Ingest(tmp_path, **flags))
        return started[-1]

    yield start
    for ingest in started:
        ingest.close()
