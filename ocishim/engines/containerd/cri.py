"""Asks the running containerd for its handlers, its pods and its containers.

Each question is a unary gRPC call, for which a few HTTP/2 frames will do.
"""

from __future__ import annotations

import json
import socket
from collections.abc import Iterator

from ...core.quickjson import dig
from ..toml import Table
from . import config

DATA, HEADERS, RST_STREAM, SETTINGS, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 7, 8
END_STREAM = ACK = 0x1
END_HEADERS = 0x4
_CRI = "/runtime.v1.RuntimeService/"
_NAMESPACES = "/containerd.services.namespaces.v1.Namespaces/List"
_CONTAINERS = "/containerd.services.containers.v1.Containers/List"
_VERBOSE = b"\x08\x01"  # StatusRequest{verbose: true}


def handlers(address: str) -> dict[str, Table]:
    """Return what a launcher depends on in each handler, spelled as in TOML. Raises OSError."""
    # StatusResponse has the map `info` as field 2; an entry has its key as 1 and value as 2.
    entries = _messages(_call(address, _CRI + "Status", _VERBOSE), 2)
    info = {entry.get(1): entry.get(2, b"") for entry in entries}
    runtimes = dig(json.loads(info.get(b"config", b"{}")), "containerd", "runtimes") or {}
    return {
        name: {"pod_annotations": table.get("PodAnnotations"), "options": table.get("options")}
        for name, table in runtimes.items()
    }


def outdated(running: dict[str, Table], reading: Table) -> list[str]:
    """Return the handlers that a restart with this config would add, drop or change."""
    wanted = config.handlers(reading)
    if config.default_key(reading) == ("default_runtime",):
        wanted = {**wanted, "default": config.default_handler(reading)}

    def gist(table: Table | None) -> object:
        keys = ("pod_annotations", "options")
        return table and config.essence({key: table.get(key) for key in keys})

    names = sorted({*running, *wanted})
    return [name for name in names if gist(running.get(name)) != gist(wanted.get(name))]


def pods(address: str, handler: str) -> list[str]:
    """Return NAMESPACE/NAME of each pod of this handler, finished or not. Raises OSError."""
    # PodSandbox has its metadata as 2 and its handler as 7.
    sandboxes = _messages(_call(address, _CRI + "ListPodSandbox", b""), 1)
    ours = [sandbox for sandbox in sandboxes if sandbox.get(7) == handler.encode()]
    names = (dict(_fields(sandbox[2])) for sandbox in ours)
    return [(name[3] + b"/" + name[1]).decode(errors="replace") for name in names]


def containers(address: str) -> Iterator[tuple[str, dict[str, str], str]]:
    """Yield the id, labels and `BinaryName` of each, stopped ones too. Raises OSError."""
    for namespace in _messages(_call(address, _NAMESPACES, b""), 1):
        listed = _call(address, _CONTAINERS, b"", namespace[1].decode())
        for _, container in _fields(listed):
            # Container has its labels as 2 and its runtime as 4. That has options as 2, whose
            # value, also 2, has the binary as 6.
            pairs = _messages(container, 2)
            labels = {pair[1].decode(): pair.get(2, b"").decode() for pair in pairs}
            binary = container
            for field in (4, 2, 2):
                binary = dict(_fields(binary)).get(field, b"")
            is_runc = config.SHIM.encode() in dict(_fields(container)).get(4, b"")
            binary = dict(_fields(binary)).get(6, b"") if is_runc else b""
            yield dict(_fields(container))[1].decode(), labels, binary.decode()


def answers(address: str) -> bool:
    with socket.socket(socket.AF_UNIX) as connection:
        return connection.connect_ex(address) == 0


def _messages(message: bytes, field: int) -> list[dict[int, bytes]]:
    return [dict(_fields(value)) for number, value in _fields(message) if number == field]


def _call(address: str, method: str, request: bytes, namespace: str = "") -> bytes:
    # Each header is a literal with a new name, which needs no HPACK table.
    fields = {":method": "POST", ":scheme": "http", ":authority": "localhost", ":path": method}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    if namespace:
        fields["containerd-namespace"] = namespace
    pairs = [(key.encode(), value.encode()) for key, value in fields.items()]
    headers = b"".join(b"\0%c%s%c%s" % (len(k), k, len(v), v) for k, v in pairs)
    room = (1 << 30).to_bytes(4, "big")
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
        connection.settimeout(20)
        connection.connect(address)
        connection.sendall(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + _frame(SETTINGS, 0, 0, b"\0\4" + room)  # SETTINGS_INITIAL_WINDOW_SIZE
            + _frame(WINDOW_UPDATE, 0, 0, room)
            + _frame(HEADERS, END_HEADERS, 1, headers)
            + _frame(DATA, END_STREAM, 1, b"\0" + len(request).to_bytes(4, "big") + request)
        )
        body = bytearray()
        while len(head := stream.read(9)) == 9:
            kind, flags, payload = head[3], head[4], stream.read(int.from_bytes(head[:3], "big"))
            if kind == DATA:
                body += payload
            if kind == SETTINGS and not flags & ACK:
                connection.sendall(_frame(SETTINGS, ACK, 0, b""))
            if kind in (RST_STREAM, GOAWAY) or (kind == HEADERS and flags & END_STREAM):
                break
    if len(body) != 5 + int.from_bytes(body[1:5], "big"):
        raise OSError(f"{address} does not serve CRI")
    return bytes(body[5:])


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    head = len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big")
    return head + payload


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield a protobuf message's fields. A number comes with no bytes; CRI has no fixed ones."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        value, at = _varint(message, at)
        size = value if tag & 7 == 2 else 0
        yield tag >> 3, message[at : at + size]
        at += size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        shift, at = shift + 7, at + 1
    return value | data[at] << shift, at + 1
