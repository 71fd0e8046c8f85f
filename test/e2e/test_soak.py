"""A long run of switches leaks nothing."""

import os
import socket
import time
from pathlib import Path
from statistics import median
from urllib.request import urlopen

import pytest

from support.clock import now_ms
from support.instrument import Instrument

SECONDS = int(os.environ.get("SOAK_SECONDS", 20 * 60))
SWITCH_EVERY = 10

# How far the last quarter's median may lie above that of the second, after the first has warmed up.
ALLOWED_GROWTH = {
    "process_resident_memory_bytes": 8 << 20,
    "go_memstats_next_gc_bytes": 4 << 20,
    "go_goroutines": 3,
    "process_open_fds": 2,
    "nxwriter_hdf5_handles": 0,
}


def scrape_metrics(port):
    with urlopen(f"http://127.0.0.1:{port}/metrics") as page:
        lines = (line.split(" ") for line in page.read().decode().splitlines())
        return {fields[0]: float(fields[1]) for fields in lines if fields[0] in ALLOWED_GROWTH}


@pytest.mark.soak
def test_switching_leaks_nothing(broker, control, writers, output):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    writers(http=port, time_after_stop="5s", status_master_interval="2s")
    instrument, readings = Instrument(broker, events=500), []

    with instrument.run_in_background(per_second=10):
        job = control.start(instrument.structure, start_time=now_ms())
        start_s = time.monotonic()
        for switches in range(1, SECONDS // SWITCH_EVERY + 1):
            time.sleep(max(0, start_s + switches * SWITCH_EVERY - time.monotonic()))
            readings.append(scrape_metrics(port))
            old, job = job, control.switch(job)
            finished = control.wait_for_finished(old)
            instrument.assert_complete(finished, switched=True)
            Path(finished["path"]).unlink()
        control.stop(job)
        instrument.assert_complete(control.wait_for_finished(job))

    size = len(readings) // 4
    quarters = {
        name: [median(reading[name] for reading in readings[i * size :][:size]) for i in range(4)]
        for name in ALLOWED_GROWTH
    }
    print(f"\n{switches} switches; medians by quarter:")
    for name, medians in quarters.items():
        print(f"  {name:32}", *(f"{value:12.0f}" for value in medians))
    for name, medians in quarters.items():
        assert medians[3] - medians[1] <= ALLOWED_GROWTH[name], name
    control.wait(lambda: not any((output / ".nxwriter/jobs").iterdir()), "the last job's record to go")
    assert scrape_metrics(port)["nxwriter_hdf5_handles"] == 0
