"""Every layout resumes from a checkpoint, in each state that its messages can cause."""

from signal import Signals

import numpy as np
import pyarrow as pa
from streaming_data_types.dataarray_da00 import Variable

from support import messages
from support.clock import MS, past_window
from support.instrument import assert_same_file
from support.jobs import SHORT_INTERVALS, get_rebuild_warning
from support.structure import entry, stream

SCHEMAS = ("f144", "f142", "tdct", "se00", "ev42", "ad00", "da00", "hs01")
STEPS = 6


def encode_record(schema, source, t, step):
    """Each stream keeps its type and shape for two steps, and then needs a wider one."""
    width_index = step // 2
    grid = np.arange(6, dtype=np.int32).reshape(2, 3) + step
    extra = [Variable("monitor", np.array([0.5, step]), ["x"], unit="counts")] * min(width_index, 1)
    return {
        "f144": lambda: messages.f144(source, t, [step, step + 0.5, np.arange(step + 0.0)][width_index]),
        "f142": lambda: messages.f142(source, t, float(step), 3 + width_index, 1),
        "tdct": lambda: messages.tdct(source, [t, t + 1]),
        "se00": lambda: messages.se00(source, [t, t + 1], grid[0, :2]),
        "ev42": lambda: messages.ev42(source, messages.Pulse(t, grid[0], grid[1])),
        "ad00": lambda: messages.ad00(source, t, np.tile(grid, 1 + width_index)),
        "da00": lambda: messages.da00(source, t, Variable("signal", grid, ["y", "x"]), *extra),
        "hs01": lambda: messages.histogram("hs01", source, t, grid, errors=grid / 2),
    }[schema]()


def encode_table(t, step):
    columns = {
        "t": pa.array([t], pa.timestamp("ns")),
        f"c{step // 2}": [step],
        "v": [[1.5] * (1 + step // 2)],
    }
    table = pa.table(columns | {"mode": ["on" * (1 + 100 * (step // 2))]}, metadata={"source": "table"})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as out:
        out.write_table(table)
    return messages.Message(sink.getvalue().to_pybytes(), t)


def test_every_layout_resumes(broker, control, writers, topic, output):
    start, stop = past_window()
    # Sources that begin at step 3 get their datasets after the job has been resumed.
    first_steps = {(schema, f"{schema}_{first}"): first for schema in SCHEMAS for first in (0, 3)}
    structure = entry(
        *(stream(source, schema, topic) for schema, source in first_steps),
        *(stream(f"auto_{source}", "auto", topic, source) for _, source in first_steps),
        stream("table", "arrow", topic, time_column="t"),
    )
    writer = writers(compression="deflate", **SHORT_INTERVALS | {"checkpoint_interval": "1h"})
    job, sent = control.start(structure, start_time=start), 0

    for step in range(STEPS):
        t = (start + step) * MS
        records = [encode_record(*key, t, step) for key, first in first_steps.items() if step >= first]
        records += [
            encode_table(t, step),
            messages.al00("f144_0", t, "MINOR", "high" * (1 + 300 * (step // 2))),
        ]
        broker.send(topic, *records)
        sent += len(records)
        control.wait_for_job(
            job, lambda job, sent=sent: job["topics"] and job["topics"][0]["messages"] == sent
        )
        # After a kill the step is rolled back and written again, unless a checkpoint has it.
        writer.restart(Signals.SIGKILL)
        control.wait_for_job(
            job, lambda job, sent=sent: job["topics"] and job["topics"][0]["messages"] == sent
        )
        writer.restart(Signals.SIGTERM)
        control.wait_for_job(job, lambda job: job["topics"])

    control.stop(job, stop_time=stop)
    finished, reference = control.wait_for_success(job), control.run_job(structure, start, stop)
    assert not get_rebuild_warning(finished)
    assert all(each["written"] for each in reference["streams"] if not each.get("companion"))
    assert finished["streams"] == reference["streams"]
    assert_same_file(finished["path"], reference["path"])
