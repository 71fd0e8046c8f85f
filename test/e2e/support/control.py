"""A control program: sends commands in JSON and in ESS's flatbuffers, and waits for the reports."""

import json
import uuid
from collections.abc import Callable
from typing import Any

import streaming_data_types as ess

from support.broker import Broker, Listener, make_unique_name
from support.clock import TIMEOUT_S, wait_until
from support.structure import Node

Report = dict[str, Any]


def new_id() -> str:
    return str(uuid.uuid4())


def get_stream_counts(report: Report, path: str) -> Report:
    """The counts of the stream at path, not of its companions, in a finished report or a job's status."""
    (counts,) = (s for s in report["streams"] if s["path"] == path and not s.get("companion"))
    return counts


class Control:
    """Owns one service's topics and group. Waits search all reports since the topics were made."""

    def __init__(self, broker: Broker, pool_partitions: int = 4) -> None:
        self.broker = broker
        self.command_topic = make_unique_name("commands")
        self.status_topic = f"{self.command_topic}_status"
        broker.create_topics([self.command_topic, self.status_topic])
        self.pool_topic = broker.create_topic("pool", pool_partitions)
        self.pool_group = make_unique_name("group")
        self.checks: list[Callable[[], None]] = []
        """Called while waiting; one that raises ends the wait."""
        self._status = broker.listen(self.status_topic, json.loads)
        self._ess: dict[str, Listener] = {}

    def send(self, command: Node | bytes, topic: str | None = None, kafka_ms: int | None = None) -> None:
        """Sends to the command topic, unless topic is given, without waiting for an answer."""
        payload = json.dumps(command).encode() if isinstance(command, dict) else command
        self.broker.send(topic or self.command_topic, payload, kafka_ms=kafka_ms)

    def send_request(self, cmd: str, topic: str | None = None, **keys: Any) -> Report:
        """Sends a JSON command and returns its answer, whether ok or not."""
        command = {"cmd": cmd, "command_id": new_id()} | keys
        self.send(command, topic)
        return self.wait_for_answer(command_id=command["command_id"])

    def start(self, structure: Node, **keys: Any) -> str:
        """Starts a job, by default into <job id>.nxs, and returns its id. The answer must be ok."""
        job_id = keys.pop("job_id", None) or new_id()
        keys.setdefault("file_name", f"{job_id}.nxs")
        self._require_success("start", job_id=job_id, nexus_structure=structure, **keys)
        return job_id

    def stop(self, job_id: str, **keys: Any) -> Report:
        return self._require_success("stop", job_id=job_id, **keys)

    def switch(self, job_id: str, **keys: Any) -> str:
        """Returns the new job's id."""
        keys.setdefault("new_job_id", new_id())
        keys.setdefault("file_name", f"{keys['new_job_id']}.nxs")
        self._require_success("switch", job_id=job_id, **keys)
        return keys["new_job_id"]

    def run_job(self, structure: Node, start: int, stop: int, **keys: Any) -> Report:
        """Runs a job that must succeed; the report's path is the file."""
        return self.wait_for_success(self.start(structure, start_time=start, stop_time=stop, **keys))

    def list_reports(self, kind: str, **keys: Any) -> list[Report]:
        """The reports so far of one type that have these keys and values."""
        expected = ({"type": kind} | keys).items()
        return [report for report in self._status.read() if expected <= report.items()]

    def wait_for_answer(self, timeout: float = TIMEOUT_S, **keys: Any) -> Report:
        return self.wait(lambda: self.list_reports("answer", **keys), f"an answer with {keys}", timeout)[0]

    def wait_for_finished(self, job_id: str, timeout: float = TIMEOUT_S) -> Report:
        return self.wait(
            lambda: self.list_reports("finished", job_id=job_id), f"the end of {job_id}", timeout
        )[0]

    def wait_for_success(self, job_id: str, timeout: float = TIMEOUT_S) -> Report:
        finished = self.wait_for_finished(job_id, timeout)
        assert finished["ok"], finished["message"]
        return finished

    def wait_for_status(
        self, predicate: Callable[[Report], Any] = bool, timeout: float = TIMEOUT_S
    ) -> Report:
        """The first status from now on for which predicate is true."""
        old_count = len(self.list_reports("status"))
        return self.wait(
            lambda: next(filter(predicate, self.list_reports("status")[old_count:]), None),
            "a status",
            timeout,
        )

    def wait_for_job(
        self, job_id: str, predicate: Callable[[Report], Any] = bool, timeout: float = TIMEOUT_S
    ) -> Report:
        """As status, for one job's entry."""

        def find_entry(status: Report) -> Report | None:
            return next((job for job in status["jobs"] if job["job_id"] == job_id and predicate(job)), None)

        return find_entry(self.wait_for_status(find_entry, timeout))

    def send_pl72(self, structure: Node | str, topic: str | None = None, **fields: Any) -> str:
        """Sends a start to the pool, unless topic is given. Fields are those of serialise_pl72."""
        job_id = fields.setdefault("job_id", new_id())
        defaults = {"filename": f"{job_id}.nxs", "control_topic": self.command_topic}
        text = structure if isinstance(structure, str) else json.dumps(structure)
        self.send(ess.serialise_pl72(nexus_structure=text, **defaults | fields), topic or self.pool_topic)
        return job_id

    def send_6s4t(self, job_id: str, topic: str | None = None, **fields: Any) -> str:
        """Returns the command's id. Fields are those of serialise_6s4t."""
        command_id = fields.setdefault("command_id", new_id())
        self.send(ess.serialise_6s4t(job_id, **fields), topic)
        return command_id

    def list_ess_messages(self, topic: str | None = None) -> list[tuple[str, Any]]:
        """The flatbuffers so far on the command topic, or another, in order: (schema, decoded)."""
        topic = topic or self.command_topic
        if topic not in self._ess:
            self._ess[topic] = self.broker.listen(topic, _decode_flatbuffer)
        return [message for message in self._ess[topic].read() if message]

    def wait_for_answ(self, command_id: str, topic: str | None = None) -> Any:
        """A start's command id is its job id."""
        return self._wait_for_ess("answ", lambda answ: answ.command_id == command_id, topic)

    def wait_for_x5f2(self, topic: str | None = None, **status_json: Any) -> Any:
        """The first heartbeat whose status_json has these keys and values."""
        expected = status_json.items()
        return self._wait_for_ess(
            "x5f2", lambda x5f2: expected <= json.loads(x5f2.status_json).items(), topic
        )

    def wait_for_wrdn(self, job_id: str, topic: str | None = None) -> Any:
        return self._wait_for_ess("wrdn", lambda wrdn: wrdn.job_id == job_id, topic)

    def wait(self, probe: Callable[[], Any], what: str, timeout: float = TIMEOUT_S) -> Any:
        """As wait_until, but fails at once if a writer has exited."""

        def check_and_probe() -> Any:
            for check in self.checks:
                check()
            return probe()

        return wait_until(check_and_probe, what, timeout)

    def _require_success(self, cmd: str, **keys: Any) -> Report:
        answer = self.send_request(cmd, **keys)
        assert answer["ok"], answer["message"]
        return answer

    def _wait_for_ess(self, schema: str, predicate: Callable[[Any], bool], topic: str | None) -> Any:
        return self.wait(
            lambda: [m for s, m in self.list_ess_messages(topic) if s == schema and predicate(m)], schema
        )[0]


def _decode_flatbuffer(payload: bytes) -> tuple[str, Any] | None:
    schema = payload[4:8].decode("latin-1")
    return (schema, ess.DESERIALISERS[schema](payload)) if schema in ess.DESERIALISERS else None
