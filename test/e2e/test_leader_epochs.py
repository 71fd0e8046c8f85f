"""A leader that restarts behind its log must not be taken for a truncated one."""

from signal import Signals

import h5py
import numpy as np
import pytest

from support.clock import MS, TIMEOUT_S, now_ms, sleep_until
from support.control import Control
from support.messages import Pulse, ev44
from support.nexus import read_values
from support.structure import entry, stream

EVENTS_PER_PULSE = 12_500  # 100 kB


@pytest.mark.chaos
def test_clean_restart_of_the_leader_repeats_no_pulse(clusters, writers):
    cluster = clusters(nodes=3)
    broker, control = cluster.broker, Control(cluster.broker)
    throttled = {"follower.replication.throttled.replicas": "*", "leader.replication.throttled.replicas": "*"}
    topic = broker.create_topic(config=throttled)
    rng, times = np.random.default_rng(1), []

    def send_pulses(count, interval_ms=0):
        for _ in range(count):
            times.append(max([now_ms(), *times[-1:]]) + 1)
            pulse = Pulse.random(rng, times[-1] * MS, EVENTS_PER_PULSE)
            broker.send(topic, ev44("bank", pulse))
            sleep_until(times[-1] + interval_ms)

    def await_written():
        control.wait_for_job(job, lambda job: job["streams"] and job["streams"][0]["written"] >= len(times))

    start = now_ms()
    send_pulses(100)
    writer = writers(control=control, time_after_stop=None)
    job = control.start(entry(stream("bank", "ev44", topic)), start_time=start)
    await_written()
    leader = broker.find_leader(topic)
    for node in 1, 2, 3:
        broker.configure_node(
            node, {f"{role}.replication.throttled.rate": "500000" for role in ("leader", "follower")}
        )

    cluster.stop(leader)
    send_pulses(300, interval_ms=100)
    cluster.start()
    # The second backlog arrives while the former leader is a lagging follower.
    writer.signal(Signals.SIGSTOP)
    send_pulses(240)
    writer.signal(Signals.SIGCONT)
    await_written()
    send_pulses(20)
    control.stop(job, stop_time=times[-1])

    with h5py.File(control.wait_for_success(job, 3 * TIMEOUT_S)["path"]) as file:
        assert read_values(file["entry/bank/event_time_zero"]) == [ms * MS for ms in times]
