"""`nxcorrelate file`, on files that h5py wrote."""

import json
import struct

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

from support.correlate import SECOND, compute_matrix, run_nxcorrelate, simulate_random_walks

NOON = 1_772_366_400 * SECOND
HOUR = np.arange(3600.0)


def write_logs(path, logs):
    with h5py.File(path, "w") as file:
        for name, samples in logs.items():
            log = file.create_group(f"entry/{name}")
            log.attrs["NX_class"] = "NXlog"
            log["time"], log["value"] = zip(*samples, strict=True)
            log["time"].attrs["units"] = "ns"
    return path


def make_log(seconds, values):
    return list(zip(NOON + (seconds * SECOND).astype(np.int64), values, strict=True))


def simulate_unrelated_logs(rng, count):
    """Return random walks and white noise, sampled every 1 to 10 s."""
    logs = {}
    for index in range(count):
        seconds = HOUR[:: rng.integers(1, 11)] + rng.random()
        noise = rng.normal(size=len(seconds))
        logs[f"unrelated_{index}"] = make_log(seconds, noise.cumsum() if index % 2 else noise)
    return logs


def read_table(*args):
    """Return the rows of the printed table, with the two `log` columns as a list."""
    header, *rows = (line.split() for line in run_nxcorrelate("file", *args).stdout.splitlines())
    return [dict(zip(header, row, strict=True)) | {"log": [row[1], row[3]]} for row in rows]


def read_png_height(path):
    signature, height = struct.unpack_from(">4s16xI", path.read_bytes())
    assert signature == b"\x89PNG"
    return height


def test_sparse_log_beside_a_ramp_is_not_ranked(tmp_path):
    rng = np.random.default_rng(1)
    logs = {"motor": make_log(HOUR[::1190], [0.1, 0.3, 0.6, 0.9]), "uptime": make_log(HOUR, HOUR)}
    path = write_logs(tmp_path / "run.nxs", logs | simulate_unrelated_logs(rng, 20))
    assert run_nxcorrelate("file", path).stdout == "Nothing significant among 22 scalar logs.\n"
    printed = json.loads(run_nxcorrelate("file", path, "--json", "--png", tmp_path / "map.png").stdout)
    assert printed["significant"] == []
    assert printed["correlation"][0][-1] > 30  # the plain estimate is unchanged


@pytest.mark.parametrize("integrate", [np.cumsum, np.copy], ids=["random walk", "white noise"])
def test_delayed_copy_ranks_first_with_its_lag(tmp_path, integrate):
    rng = np.random.default_rng(2)
    values = integrate(rng.normal(size=len(HOUR)))
    logs = {"original": make_log(HOUR, values), "copy": make_log(HOUR + 3, values)}
    path = write_logs(tmp_path / "run.nxs", logs | simulate_unrelated_logs(rng, 20))
    (row,) = read_table(path)
    assert (row["log"], row["lag"], row["scale"]) == (["/entry/original", "/entry/copy"], "3s", "1s")
    assert float(row["correlation"]) > 0.999
    (row,) = read_table(path, "--with", "copy")
    assert (row["log"], row["lag"]) == (["/entry/copy", "/entry/original"], "-3s")


@pytest.mark.parametrize("drift_kind", ["random walk", "sine"])
def test_monitor_that_follows_a_noisy_temperature_ranks_first(tmp_path, drift_kind):
    rng = np.random.default_rng(3)
    drift = np.sin(HOUR * 2 * np.pi / 2400) if drift_kind == "sine" else rng.normal(size=len(HOUR)).cumsum()
    drift = (drift - drift.mean()) / drift.std()
    temperature, counts = 295 + drift + rng.normal(0, 0.08, len(HOUR)), rng.poisson(10_000 - 1300 * drift)
    assert np.corrcoef(temperature, counts)[0, 1] == pytest.approx(-0.994, abs=0.001)
    logs = {"monitor": make_log(HOUR, counts), "temperature": make_log(HOUR[::2] + 0.3, temperature[::2])}
    path = write_logs(tmp_path / "run.nxs", logs | simulate_unrelated_logs(rng, 120))

    (row,) = read_table(path)
    assert (row["log"], row["lag"]) == (["/entry/monitor", "/entry/temperature"], "0s")
    assert float(row["correlation"]) < -0.7
    assert float(row["significance"]) > 3
    partner = json.loads(run_nxcorrelate("file", path, "--with", "monitor", "--top", 1, "--json").stdout)
    assert partner["names"] == row["log"]
    assert abs(partner["correlation"][0][1]) < 0.3  # the plain estimate misses the relation


def test_json_has_the_plain_matrix_and_the_findings(tmp_path):
    logs = simulate_random_walks(NOON, 20, 10)
    logs |= {"constant": [(NOON, 1.0), (NOON + SECOND, 1.0)], "single": [(NOON, 1.0)]}
    path = write_logs(tmp_path / "run.nxs", logs | {"field": [*logs["field"], (NOON + 1, np.nan)]})
    with h5py.File(path, "a") as file:
        file["entry/alias"] = h5py.SoftLink("/entry/monitor")
        file["entry/dangling"] = h5py.SoftLink("/nowhere")

    completed = run_nxcorrelate("file", path, "--json")
    printed = json.loads(completed.stdout)
    assert printed["names"] == [f"/entry/{name}" for name in sorted(logs)]
    assert printed["correlation"][0] == [None] * len(logs)
    expected = compute_matrix(logs[name] for name in sorted(logs))
    assert_allclose(np.array(printed["correlation"], float), expected, rtol=0, atol=1e-9)
    assert "/entry/field: skipped 1 of 201 samples" in completed.stderr

    (finding,) = printed["significant"]
    (row,) = read_table(path, "--png", tmp_path / "pair.png")
    assert row["log"] == [finding["first_name"], finding["second_name"]]
    assert row["log"] == ["/entry/monitor", "/entry/temperature"]
    assert (row["correlation"], row["samples"]) == (f"{finding['correlation']:+.4f}", "200")
    run_nxcorrelate("file", path, "--min-samples", 201, "--png", tmp_path / "no_pair.png")
    assert read_png_height(tmp_path / "pair.png") > read_png_height(tmp_path / "no_pair.png") + 170

    partner = json.loads(run_nxcorrelate("file", path, "--with", "alias", "--top", 1, "--json").stdout)
    assert partner["names"] == ["/entry/monitor", "/entry/temperature"]


def write_values(path, values):
    """Write logs with equal times, whose value is anything that h5py can store."""
    write_logs(path, {name: [(NOON + row * SECOND, 0) for row in range(100)] for name in values})
    with h5py.File(path, "a") as file:
        for name, value in values.items():
            del file[f"entry/{name}/value"]
            file[f"entry/{name}/value"] = value(file) if callable(value) else value
    return path


def test_unusual_number_types_are_converted(tmp_path):
    steps = np.arange(100) % 3 - 1
    types = {"enum": h5py.enum_dtype({"low": -1, "off": 0, "high": 1}, ">i2"), "half": "f2", "long": "g"}
    values = {"bool": steps > 0} | {name: steps.astype(dtype) for name, dtype in types.items()}
    values["half"][7] = np.nan
    printed = json.loads(run_nxcorrelate("file", write_values(tmp_path / "run.nxs", values), "--json").stdout)
    assert printed["names"] == [f"/entry/{name}" for name in values]
    logs = ([(n, float(v)) for n, v in enumerate(log, 1) if not np.isnan(v)] for log in values.values())
    assert_allclose(printed["correlation"], compute_matrix(logs), rtol=0, atol=1e-9)


def test_unreadable_log_is_excluded_alone(tmp_path):
    walk = np.random.default_rng(4).normal(size=100).cumsum()
    write_values(tmp_path / "other.nxs", {"log": -walk})
    values = {
        "compressed": lambda file: file.create_dataset(None, data=walk.round(), compression="lzf"),
        "dangling": h5py.SoftLink("/nowhere"),
        "external": h5py.ExternalLink("other.nxs", "/entry/log/value"),
        "lost": h5py.ExternalLink("absent.nxs", "/entry/log/value"),
        "plain": walk,
    }
    path = write_values(tmp_path / "run.nxs", values)
    with h5py.File(path, "a") as file:
        file["entry/datatype"] = np.dtype("f8")
        file["entry/elsewhere"] = h5py.ExternalLink("other.nxs", "/entry")

    completed = run_nxcorrelate("file", path, "--with", "plain")
    _, row = completed.stdout.splitlines()
    assert row.split()[:5] == ["-1.0000", "/entry/plain", "100", "/entry/external", "100"]
    notes = [
        'compressed: excluded: value: needs the HDF5 filter "lzf"',
        "dangling: excluded: value is a dangling link",
        "elsewhere: not searched for logs",
        "lost: excluded: value is an external link that cannot be resolved",
    ]
    for line, note in zip(sorted(completed.stderr.splitlines()), notes, strict=True):
        assert line.startswith(f"note: /entry/{note}")


def test_invalid_arguments_are_rejected(tmp_path):
    path = write_logs(tmp_path / "run.nxs", simulate_random_walks(NOON, 1, 10))
    with h5py.File(path, "a") as file:
        log = file.create_group("entry/oversized")
        log.attrs["NX_class"] = "NXlog"
        for name in "time", "value":
            log.create_dataset(name, (10**12,), "i8", chunks=(1024,)).attrs["units"] = "ns"
    for args, message in [
        ([path], "1000000000000 in /entry/oversized"),
        ([path, "--match", "/mo", "--with", "field"], 'none of the 2 scalar logs is named "field"'),
        ([path, "--match", "/mo", "--with", "entry"], "matches 2 logs"),
        ([path, "--png", path], "the NeXus file itself"),
        ([tmp_path / "absent.nxs"], "absent.nxs"),
    ]:
        completed = run_nxcorrelate("file", *args, check=False)
        assert completed.returncode == 1
        assert message in completed.stderr
