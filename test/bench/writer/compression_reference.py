"""Compresses standard input with h5py into a file in memory. Arguments: the method and the element size."""

import json
import sys
import time

import h5py
import hdf5plugin
import numpy as np

CHUNK_BYTES = 2**21
FILTERS = {
    "deflate": {"compression": "gzip", "compression_opts": 1, "shuffle": True},
    "bslz4": hdf5plugin.Bitshuffle(cname="lz4"),
    "zstd": {**hdf5plugin.Zstd(), "shuffle": True},
}


def main(method: str, element_size: str) -> None:
    values = np.frombuffer(sys.stdin.buffer.read(), f"u{element_size}")
    with h5py.File("/dev/shm/reference", "w", driver="core", backing_store=False) as file:
        start = time.perf_counter()
        chunks = (CHUNK_BYTES // values.itemsize,)
        dataset = file.create_dataset("values", data=values, chunks=chunks, **FILTERS[method])
        file.flush()
        json.dump(
            {"Seconds": time.perf_counter() - start, "Bytes": dataset.id.get_storage_size()}, sys.stdout
        )


main(*sys.argv[1:])
