"""Encode and decode chunks with HDF5's own filters and hdf5plugin's, for hdf5plugin_test.go."""

import json
import sys
from base64 import b64decode, b64encode
from typing import Any

import h5py
import hdf5plugin
import numpy as np


def process_request(request: dict[str, Any]) -> dict[str, Any]:
    """Return HDF5's encoding of the request's chunk, and its decoding of the request's encoding."""
    options = {
        "deflate": {"shuffle": True, "compression": "gzip", "compression_opts": 1},
        "bslz4": hdf5plugin.Bitshuffle(nelems=request["BlockElements"], cname="lz4"),
        "zstd": {"shuffle": True, **hdf5plugin.Zstd(clevel=1)},
    }[request["Codec"]]
    values = np.frombuffer(b64decode(request["Chunk"]), f"V{request['ElementSize']}")
    with h5py.File("memory", "w", driver="core", backing_store=False, rdcc_nbytes=0) as file:
        encoded = file.create_dataset("encoded", data=values, chunks=values.shape, **options)
        decoded = file.create_dataset("decoded", values.shape, values.dtype, chunks=values.shape, **options)
        decoded.id.write_direct_chunk((0,), b64decode(request["Encoded"]))
        file.flush()
        properties = encoded.id.get_create_plist()
        filters = [properties.get_filter(index) for index in range(properties.get_nfilters())]
        return {
            "Decoded": b64encode(decoded[()].tobytes()).decode(),
            "Encoded": b64encode(encoded.id.read_direct_chunk((0,))[1]).decode(),
            "Filters": [{"ID": code, "Parameters": parameters} for code, _, parameters, _ in filters],
        }


if __name__ == "__main__":
    json.dump([process_request(request) for request in json.load(sys.stdin)], sys.stdout)
