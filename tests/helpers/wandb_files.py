"""Write files like W&B's run-ID.wandb: `wandb_file(run("abc", {"lr": 0.1}), history({"loss": 1}, step=0), exit_(0))`.

A name is a string, or a tuple for a nested name as wandb-core writes it. Earlier versions write a dict as the value.
"""

import json
import struct
import zlib

BLOCK_SIZE = 32768


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def field(number, content):
    if isinstance(content, int):
        return varint(number << 3) + varint(content)
    if isinstance(content, float):
        return varint(number << 3 | 1) + struct.pack("<d", content)
    data = content.encode() if isinstance(content, str) else content
    return varint(number << 3 | 2) + varint(len(data)) + data


def _key(name):
    return field(1, name) if isinstance(name, str) else b"".join(field(2, part) for part in name)


def _items(values, between=b""):
    return b"".join(field(1, _key(name) + between + field(16, json.dumps(value))) for name, value in values.items())


def history(values, step):
    own = {"_timestamp": 1.7e9 + step, "_runtime": step / 10, "_step": step}
    return field(2, _items({**values, **own}) + field(2, field(1, step)))


def summary(values, removed=(), from_history=False):
    removals = b"".join(field(2, _key(name)) for name in removed)
    return field(3, _items(values, field(3, 1) if from_history else b"") + removals)


def config(values):
    return field(5, _items(values))


def run(run_id, config=()):
    return field(17, field(1, run_id) + field(3, "project") + field(4, _items({**dict(config), "_wandb": {"m": 1}})))


def define_metric(name, step_metric=""):
    return field(12, field(2 if "*" in name else 1, name) + (field(4, step_metric) if step_metric else b""))


def stats(values):
    return field(7, b"".join(field(3, _key(name) + field(16, json.dumps(value))) for name, value in values.items()))


def console(line):
    return field(13, field(3, line))


def exit_(code):
    return field(18, field(1, code) if code else b"")


def wandb_file(*records):
    """Return the bytes of a file with these records."""
    data = bytearray(b":W&B\xe1\xbe\x00")
    for number, record in enumerate(records, 1):
        rest, is_first = field(1, number) + record, True
        while rest:
            if -len(data) % BLOCK_SIZE < 7:
                data += bytes(-len(data) % BLOCK_SIZE)
            room = BLOCK_SIZE - len(data) % BLOCK_SIZE - 7
            chunk, rest = rest[:room], rest[room:]
            kind = (2 if rest else 1) if is_first else (3 if rest else 4)
            data += struct.pack("<IHB", zlib.crc32(bytes([kind]) + chunk), len(chunk), kind) + chunk
            is_first = False
    return bytes(data)
