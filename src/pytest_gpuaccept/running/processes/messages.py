"""Sends Python objects between a run and its workers, without copying large arrays on the way."""

import io
import mmap
import os
import pickle
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle

LARGE_BYTES = 1 << 16


class Packet(NamedTuple):
    """A pickled message, with the buffers of its large arrays kept outside the pickle.

    A packet can itself be part of another packet's message.
    """

    data: bytes
    buffers: list[Any]

    def unpack(self) -> Any:
        return pickle.loads(self.data, buffers=self.buffers)


def pack(message: object, pickler: type[pickle.Pickler] = cloudpickle.Pickler) -> Packet:
    """Pickle a message, and keep its large buffers outside the pickle, uncopied."""
    file, buffers = io.BytesIO(), []

    def goes_inline(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < LARGE_BYTES:
            return True
        buffers.append(buffer)
        return False

    pickler(file, protocol=5, buffer_callback=goes_inline).dump(message)
    return Packet(file.getvalue(), buffers)


def send(connection: Connection, packet: Packet) -> None:
    views = [buffer.raw() for buffer in packet.buffers]
    connection.send((packet.data, [view.nbytes for view in views]))
    for view in views:
        while view:
            view = view[os.write(connection.fileno(), view) :]


def receive(connection: Connection) -> Packet:
    data, sizes = connection.recv()
    return Packet(data, [_read(connection, size) for size in sizes])


def _read(connection: Connection, size: int) -> mmap.mmap:
    """Read `size` bytes into new memory, which the unpickled array then uses without a copy."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # as NumPy does: small pages take longer than the copy
        memory.madvise(mmap.MADV_HUGEPAGE)
    rest = memoryview(memory)
    while rest:
        count = os.readv(connection.fileno(), [rest])
        if count == 0:
            raise EOFError
        rest = rest[count:]
    return memory
