"""Read back what an offline W&B run has logged."""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

TRACKED = "--config=wandb.yaml", "--wandb.offline=true"


@dataclass
class Logged:
    run: object = None
    config: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)


def records(path):
    """The file is a LevelDB log: after 7 bytes, fragments in blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, parts = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        if (room := -position % 32768) and room < 7:
            position += room
            continue
        _, length, kind = struct.unpack_from("<IHB", content, position)
        parts += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):
            yield Record.FromString(parts)
            parts = b""


def read_back(folder):
    def values(items):
        return {own.key or ".".join(own.nested_key): json.loads(own.value_json) for own in items}

    found = []
    for path in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb")):
        found.append(logged := Logged())
        for record in records(path):
            if record.HasField("run"):
                logged.run = record.run
                logged.config |= values(record.run.config.update)
            logged.summary |= values(record.summary.update)
            if record.HasField("history"):
                logged.history.append(values(record.history.item))
    return found
