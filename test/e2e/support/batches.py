"""A record batch that no client library would build: small on the wire, and huge once unpacked."""

import socket
import struct

from support.broker import Broker
from support.clock import TIMEOUT_S

MIB = 1 << 20
_ZSTD, _ZSTD_BLOCK = 4, 128 << 10


def send_zeros(broker: Broker, topic: str, mebibytes: int, kafka_ms: int) -> int:
    """Sends partition 0 one batch with that many records of 1 MiB. Returns its size on the wire."""
    frame = bytearray(b"\x28\xb5\x2f\xfd\x00\x50")
    for i in range(mebibytes):
        fields = b"\0" + _encode_varint(0) + _encode_varint(i) + _encode_varint(-1) + _encode_varint(MIB - 1)
        head = _encode_varint(len(fields) + MIB) + fields  # the last zero counts the record's headers
        frame += _encode_block(len(head), repeats=False) + head
        frame += (_encode_block(_ZSTD_BLOCK, repeats=True) + b"\0") * (MIB // _ZSTD_BLOCK)
    frame += b"\x01\0\0"
    checked = (
        struct.pack(">hiqqqhii", _ZSTD, mebibytes - 1, kafka_ms, kafka_ms, -1, -1, -1, mebibytes) + frame
    )
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, _crc32c(checked)) + checked

    name = struct.pack(">ih", 1, len(topic)) + topic.encode()
    produce_v7 = struct.pack(">hhihhhi", 0, 7, 1, -1, -1, -1, int(TIMEOUT_S * 1000))
    request = produce_v7 + name + struct.pack(">iii", 1, 0, len(batch)) + batch
    leader = broker.admin.list_topics(topic, TIMEOUT_S).brokers[broker.find_leader(topic)]
    with socket.create_connection((leader.host, leader.port), TIMEOUT_S) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        with connection.makefile("rb") as answer:
            (error,) = struct.unpack(">h", answer.read(8 + len(name) + 10)[-2:])
    if error:
        raise RuntimeError(f"the broker refused the batch with error {error}")
    return len(batch)


def _encode_block(size: int, repeats: bool) -> bytes:
    return (size << 3 | repeats << 1).to_bytes(3, "little")


def _encode_varint(n: int) -> bytes:
    n, data = n << 1 ^ n >> 63, b""
    while n > 127:
        n, data = n >> 7, data + bytes([n & 127 | 128])
    return data + bytes([n])


def _crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF
