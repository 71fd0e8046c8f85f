"""Frames with their ids and attributes, compression, the resample module, and the NXtomo example."""

import json
import logging

import h5py
import hdf5plugin
import numpy as np
import streaming_data_types as ess
from numpy.testing import assert_array_equal
from nxtomo import NXtomo
from pynxtools.dataconverter.validation import validate_hdf_group_against
from streaming_data_types.area_detector_ad00 import Attribute

from support import ROOT
from support.clock import MS, now_ms, past_window, wait_until
from support.control import get_stream_counts
from support.jobs import SHORT_INTERVALS
from support.messages import Message, Pulse, ev44, f144
from support.nexus import open_live, read_values
from support.readers import assert_default_plot, load_with_scippnexus
from support.structure import entry, group, list_streams, module, stream
from support.written import has_warning

IMAGE = np.arange(6, dtype=np.uint16).reshape(2, 3)
FILTER_IDS = {"bslz4": 32008, "zstd": 32015}


def encode_frame(source, time_ns, image, frame_id=0, attributes=()):
    attributes = [Attribute(name, "", "", value) for name, value in attributes]
    return Message(ess.serialise_ad00(source, frame_id, time_ns, image, attributes), time_ns)


def list_filter_ids(dataset):
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(i)[0] for i in range(properties.get_nfilters())]


def test_frames_keep_their_ids_and_attributes(broker, control, writer, topic):
    start, stop = past_window()

    def encode(index, frame_id, *attributes):
        common = [("Exposure", 0.5 + index), ("exposure_time", index), ("Mode", "on" * (1 + 20 * index))]
        return encode_frame("camera", (start + index) * MS, IMAGE + index, frame_id, [*common, *attributes])

    broker.send(
        topic,
        encode(0, 7),
        encode(2, 12, ("a/b", 1), ("a/b", 2), ("Centre", np.arange(3.0))),
        encode(1, 8),
        encode(1, 8),
        *(encode_frame("restarted", (start + i) * MS, IMAGE, n) for i, n in enumerate([5, 6, 0, 1])),
    )
    structure = entry(stream("camera", "ad00", topic), stream("restarted", "ad00", topic))

    finished = control.run_job(structure, start, stop)

    absent = 2**63 - 1
    assert get_stream_counts(finished, "/entry/camera")["dropped_frames"] == 3
    assert has_warning(finished, "/entry/camera", "3 dropped frames", "id 9")
    assert "dropped_frames" not in get_stream_counts(finished, "/entry/restarted")
    coordinates = load_with_scippnexus(finished["path"])["camera"].coords
    for name, expected in {
        "frame_id": [7, 8, 12],
        "frame_attribute_Exposure": [0.5, 1.5, 2.5],
        "frame_attribute_exposure_time_": [0, 1, 2],
        "frame_attribute_Mode": ["on", "on" * 21, "on" * 41],
        "frame_attribute_a_b": [absent, absent, 1],
        "frame_attribute_a_b_": [absent, absent, 2],
    }.items():
        assert (coordinates[name].dims, list(coordinates[name].values)) == (("time",), expected), name
    with h5py.File(finished["path"]) as file:
        assert file["entry/camera"].attrs["frame_id_indices"].tolist() == [0]
        assert_array_equal(file["entry/camera/value"], [IMAGE, IMAGE + 1, IMAGE + 2])
        moved = file[file["entry/camera"].attrs["nxwriter_variables"]]
        assert moved["frame_attribute_Centre"][2].tolist() == [0, 1, 2]


def test_frames_listed_width_first_get_the_declared_shape(broker, control, writer, topic):
    start, stop = past_window()
    colour = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    broker.send(
        topic,
        encode_frame("grey", start * MS, IMAGE.reshape(3, 2)),
        encode_frame("grey", start * MS + 1, IMAGE + 1),
        encode_frame("colour", start * MS, colour.reshape(3, 4, 2)),
    )
    structure = entry(
        stream("grey", "ad00", topic, dtype="uint16", array_size=[2, 3]),
        stream("colour", "ad00", topic, array_size=[2, 4, 3]),
    )

    finished = control.run_job(structure, start, stop)

    assert has_warning(finished, "/entry/grey/value", "[3 2]", "reverse of array_size")
    with h5py.File(finished["path"]) as file:
        assert_array_equal(file["entry/grey/value"], [IMAGE, IMAGE + 1], strict=True)
        assert_array_equal(file["entry/colour/value"], [colour], strict=True)
        assert "value_length" not in file["entry/grey"]


def test_live_reader_follows_frames_that_exceed_the_declared_type(broker, control, writers, topic, output):
    writers(**SHORT_INTERVALS)
    start = now_ms()
    camera = stream("camera", "ad00", topic, dtype="int16", array_size=[2, 3])
    broker.send(topic, encode_frame("camera", start * MS, IMAGE))
    job_id = control.start(entry(camera, module("mdat", items=["start_time", "end_time"])), start_time=start)
    control.wait_for_job(job_id, lambda job: get_stream_counts(job, "/entry/camera")["written"] == 1)

    def open_with_first_frame():
        file = open_live(output / f"{job_id}.nxs")
        return file if len(file["entry/camera/value"]) == 1 else file.close()

    with wait_until(open_with_first_frame, "the first frame") as file:
        assert "start_time" in file["entry"] and "end_time" not in file["entry"]
        frames = file["entry/camera/value"]
        broker.send(topic, encode_frame("camera", now_ms() * MS, IMAGE + 60_000, 1))
        wait_until(lambda: frames.refresh() or len(frames) == 2, "the bright frame")
        assert_array_equal(frames[()], [IMAGE, IMAGE + 60_000], strict=True)

    control.stop(job_id, stop_time=now_ms())
    finished = control.wait_for_success(job_id)
    assert has_warning(finished, "/entry/camera/value", "uint16", "int16")
    with h5py.File(finished["path"]) as file:
        assert read_values(file["entry/end_time"]).endswith("Z")


def test_compressed_streams_are_readable_with_hdf5plugin(broker, control, writers, topic):
    start, stop = past_window()
    images = np.random.default_rng(1).poisson(3, (5, 131, 257)).astype(np.uint16)
    pulses = [Pulse((start + i) * MS, np.arange(30_000) + i, np.arange(30_000) % 7) for i in range(3)]
    broker.send(
        topic,
        *(encode_frame("camera", (start + i) * MS, images[i], i) for i in (0, 3, 1, 2, 4)),
        *(ev44("bank", pulses[i]) for i in (1, 0, 2)),
    )
    nodes = [stream("default", "ad00", topic, "camera")]
    for codec in FILTER_IDS:
        nodes.append(stream(f"{codec}_camera", "ad00", topic, "camera", compression=codec))
        nodes.append(stream(f"{codec}_bank", "ev44", topic, "bank", compression=codec))
    writers(compression="zstd")

    finished = control.run_job(entry(*nodes), start, stop)

    with h5py.File(finished["path"]) as file:
        assert FILTER_IDS["zstd"] in list_filter_ids(file["entry/default/value"])
        for codec, filter_id in FILTER_IDS.items():
            frames = file[f"entry/{codec}_camera/value"]
            offsets = file[f"entry/{codec}_bank/event_time_offset"]
            assert_array_equal(frames[()], images, strict=True)
            assert_array_equal(offsets, np.concatenate([pulse.offsets for pulse in pulses]))
            for dataset in (frames, offsets):
                assert filter_id in list_filter_ids(dataset)
                assert dataset.id.get_storage_size() < dataset.nbytes / 2, dataset.name


def test_encoded_frames_are_stored_unchanged(broker, control, writer, topic):
    start, stop = past_window()
    images = np.random.default_rng(2).poisson(3, (3, 37, 51)).astype(np.uint16)
    with h5py.File("detector", "w", driver="core", backing_store=False) as file:
        dataset = file.create_dataset("frames", data=images, chunks=(1, 37, 51), **hdf5plugin.Bitshuffle())
        chunks = [dataset.id.read_direct_chunk((i, 0, 0))[1] for i in range(3)]

    def encode(index, chunk, source="camera"):
        return encode_frame(source, (start + index) * MS, np.frombuffer(chunk, np.uint8), index)

    broker.send(topic, *(encode(i, chunk) for i, chunk in enumerate(chunks)), encode(3, chunks[0][:-9]))
    broker.send(topic, *(encode(i, chunks[i], "unordered") for i in (2, 0, 0, 1)))
    config = {"dtype": "uint16", "array_size": [37, 51], "frame_encoding": "bslz4"}
    cameras = [stream(name, "ad00", topic, **config) for name in ("camera", "unordered")]

    finished = control.wait_for_finished(control.start(entry(*cameras), start_time=start, stop_time=stop))

    counts = get_stream_counts(finished, "/entry/camera")
    assert (counts["written"], counts["rejected"]) == (3, 1)
    with h5py.File(finished["path"]) as file:
        frames = file["entry/camera/value"]
        assert_array_equal(frames[()], images, strict=True)
        assert [frames.id.read_direct_chunk((i, 0, 0))[1] for i in range(3)] == chunks
        assert_array_equal(file["entry/unordered/value"][()], images, strict=True)


def test_resample_gives_a_value_for_each_pulse(broker, control, writer, topic):
    start, stop = past_window()
    t = start * MS
    broker.send(
        topic,
        *(ev44("bank", Pulse(t + offset, [1], [1])) for offset in (0, 10, 25, 15, 90)),
        *(f144("motor", t + offset, value) for offset, value in ((30, 6), (10, 2), (20, 4))),
        f144("earlier", t - MS, np.array([1.5, 2.5])),
    )

    def make_resample(name, log, **config):
        return module("resample", name=name, log=f"/entry/{log}", at="/entry/bank", **config)

    resampled = [
        make_resample("previous", "motor"),
        make_resample("linear", "motor", method="linear"),
        make_resample("vector", "earlier"),
    ]
    structure = entry(
        stream("bank", "ev44", topic),
        stream("motor", "f144", topic, dtype="int32", value_units="mm"),
        stream("earlier", "f144", topic),
        group("pulses", "NXcollection", *resampled),
    )

    finished = control.run_job(structure, start, stop)

    assert has_warning(finished, "/entry/pulses/linear", "1 of 5 samples")
    with h5py.File(finished["path"]) as file:
        pulses = file["entry/pulses"]
        assert_array_equal(pulses["previous"][()], np.int32([2**31 - 1, 2, 2, 4, 6]), strict=True)
        assert_array_equal(pulses["linear"][()], np.array([np.nan, 2, 3, 5, 6]), strict=True)
        assert read_values(pulses["vector"]) == [[1.5, 2.5]] * 5
        assert pulses["linear"].attrs["units"] == "mm"


def test_example_is_a_valid_nxtomo(broker, control, writer, topic, caplog):
    structure = json.loads((ROOT / "docs/examples/nxtomo.json").read_text())
    for _, _, config in list_streams(structure):
        config["topic"] = topic
    start, stop = past_window()
    times = [(start + 10 * i) * MS for i in range(8)]
    images = np.random.default_rng(3).poisson(100, (8, 20, 30)).astype(np.uint16)
    broker.send(
        topic,
        f144("rotation", times[0] - MS, 0.0),
        f144("image_key", times[0] - MS, 2),
        f144("image_key", times[1] - MS, 1),
        f144("image_key", times[3] - MS, 0),
        f144("rotation", times[3], 0.0),
        f144("rotation", times[7], 180.0),
        *(encode_frame("camera", times[i], images[i], i) for i in range(8)),
    )

    finished = control.run_job(structure, start, stop)

    assert finished["warnings"] == []
    tomo = NXtomo().load(finished["path"], "entry", detector_data_as="as_numpy_array")
    NXtomo.check_consistency(tomo, raises_error=True)
    assert_array_equal(tomo.instrument.detector.data, images)
    assert tomo.sample.rotation_angle.m_as("degree").tolist() == [0, 0, 0, 0, 45, 90, 135, 180]
    assert [key.value for key in tomo.instrument.detector.image_key] == [2, 1, 1, 0, 0, 0, 0, 0]
    with h5py.File(finished["path"]) as file, caplog.at_level(logging.WARNING):
        is_valid = validate_hdf_group_against(
            "NXtomo", file["entry"], finished["path"], ignore_undocumented=True
        )
        assert is_valid, caplog.text
    assert assert_default_plot(finished["path"]) == "/entry/streams/camera/value"
    assert load_with_scippnexus(finished["path"])["data"].shape == images.shape
