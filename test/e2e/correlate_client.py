"""A client of `nxcorrelate worker`, written from the framing in docs/nxcorrelate.md."""

import socket
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Address = tuple[str, int]
PROTOCOL_VERSION = 1
TICKS_PER_FRAME = 2**20 // 20


class WorkerError(Exception):
    """The worker's error frame."""


class Pair(NamedTuple):
    first: int
    second: int
    first_samples: int
    second_samples: int
    correlation: float


class Finding(NamedTuple):
    pair: Pair
    standard_error: float
    significance: float
    scale_ns: int
    lag_ns: int


class Result(NamedTuple):
    end_ns: int
    late_count: int
    unusable_count: int
    replaced_count: int
    pairs: list[Pair]
    sample_counts: list[int]
    matrix: list[list[float]]


class Connection:
    def __init__(self, address: Address, kind: bytes, handshake: bytes) -> None:
        self.socket = socket.create_connection(address, timeout=60)
        self._reader = self.socket.makefile("rb")
        self.send_frame(kind, bytes([PROTOCOL_VERSION]) + handshake)
        self.read_frame(b"A")

    def send_frame(self, kind: bytes, payload: bytes) -> None:
        self.socket.sendall(struct.pack(">cI", kind, len(payload)) + payload)

    def read_frame(self, expected_kind: bytes) -> bytes:
        if not (header := self._reader.read(5)):
            raise EOFError
        kind, size = struct.unpack(">cI", header)
        payload = self._reader.read(size)
        if kind != expected_kind:
            raise WorkerError(payload.decode())
        return payload

    def close(self) -> None:
        self._reader.close()
        self.socket.close()


class Transmitter(Connection):
    def __init__(self, address: Address, name: str, window_ns: int, stream_count: int) -> None:
        super().__init__(address, b"C", struct.pack(">qi", window_ns, stream_count) + name.encode())

    def send_ticks(self, ticks: Iterable[tuple[int, int, float]]) -> None:
        """Each tick is a stream index, a time in ns and a value."""
        packed = [struct.pack(">iqd", *tick) for tick in ticks]
        for first in range(0, len(packed), TICKS_PER_FRAME):
            self.send_frame(b"T", b"".join(packed[first : first + TICKS_PER_FRAME]))

    def request_result(
        self, end_ns: int, top: int, min_samples: int = 2, with_stream: int = -1, matrix: Sequence[int] = ()
    ) -> None:
        payload = struct.pack(f">qiii{len(matrix)}i", end_ns, top, min_samples, with_stream, *matrix)
        self.send_frame(b"Q", payload)

    def request_findings(self, top: int, min_samples: int = 2, with_stream: int = -1) -> None:
        self.send_frame(b"S", struct.pack(">iii", top, min_samples, with_stream))

    def request_matrix(self, streams: Sequence[int]) -> None:
        self.send_frame(b"M", struct.pack(f">{len(streams)}i", *streams))


class Receiver(Connection):
    def __init__(self, address: Address, name: str) -> None:
        super().__init__(address, b"L", name.encode())

    def read_result(self) -> Result:
        payload = self.read_frame(b"R")
        *header, pair_count, size = struct.unpack_from(">qQQQII", payload)
        pairs_end = 40 + 24 * pair_count
        pairs = [Pair(*fields) for fields in struct.iter_unpack(">iiiid", payload[40:pairs_end])]
        values = list(struct.unpack(f">{size}i{size * size}d", payload[pairs_end:]))
        sample_counts, *matrix = (values[row * size : (row + 1) * size] for row in range(size + 1))
        return Result(*header, pairs, sample_counts, matrix)

    def read_findings(self) -> list[Finding]:
        entries = struct.iter_unpack(">iiiidddqq", self.read_frame(b"F")[8:])
        return [Finding(Pair(*fields[:5]), *fields[5:]) for fields in entries]

    def read_upper_triangle(self) -> list[float]:
        """Return the requested matrix row by row, each row from its diagonal on."""
        values: list[float] = []
        while True:
            payload = self.read_frame(b"W")
            _, size, first_row, row_count = struct.unpack_from(">qIII", payload)
            values += struct.unpack(f">{(len(payload) - 20) // 8}d", payload[20:])
            if first_row + row_count == size:
                return values
