"""A parser for HTCondor's job event logs, in text or, if `log_xml` was set, in XML.

HTCondor's Python bindings can read these logs too, but an access point may lack them, and they stop at any event
type that is newer than they are. The tests check that both readers agree.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

_BLOCK_BYTES = 1024**2
_FINGERPRINT_BYTES = 256
_EVENT_END = re.compile(rb"\n(?:\.\.\.|</c>)\n")
_HEADER = re.compile(r"(\d{3}) \((\d+)\.(-?\d+)\.-?\d+\) (\d[\d/-]+[ T][\d:.]+Z?) ?")
_HEADER_AFTER_TYPE = re.compile(r" \(\d+\.-?\d+\.-?\d+\) \d")  # the part of a header that is fast to search for
# How to find each attribute in the text of an event. The event's type decides which attributes it has.
_ATTRIBUTE_PATTERNS = {
    name: re.compile(pattern, re.M)
    for name, pattern in {
        "Info": r"\A(.*)",
        "Reason": r"\A.*\n\t(.*)",
        "HoldReason": r"\A.*\n\t(.*)",
        "HoldReasonCode": r"^\tCode (-?\d+) ",
        "HoldReasonSubCode": r"^\tCode \S+ Subcode (-?\d+)",
        "SlotName": r"^\tSlotName: (.*)",
        "Memory": r"^\tMemory = (\d+)",
        "ReturnValue": r"^\t\(1\) Normal termination \(return value (-?\d+)\)",
        "TerminatedBySignal": r"^\t\(0\) Abnormal termination \(signal (\d+)\)",
    }.items()
}


class Event(NamedTuple):
    kind: int
    cluster: int
    process: int
    time: str
    body: str | dict[str, str]

    def get(self, name: str) -> str:
        """Return an attribute of the event by its HTCondor name, or "" if the event lacks it."""
        if isinstance(self.body, dict):
            return self.body.get(name, "").strip()
        match = _ATTRIBUTE_PATTERNS[name].search(self.body)
        return match[1].strip() if match else ""

    def get_int(self, name: str) -> int:
        return int(self.get(name) or 0)

    @property
    def timestamp(self) -> float:
        """The event's Unix time. The log's time is local unless it ends in Z, and old pools omit the year."""
        numbers = [int(part) for part in re.findall(r"\d+", self.time.partition(".")[0])]
        if "/" in self.time:
            now = time.localtime()
            numbers.insert(0, now.tm_year - (numbers[0] > now.tm_mon))
        stamp = "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}".format(*numbers)
        return datetime.fromisoformat(stamp + "+00:00" * self.time.endswith("Z")).timestamp()


def _parse_xml(text: str) -> Event | None:
    from xml.etree import ElementTree

    try:
        element = ElementTree.fromstring(text[text.index("<c>") :] + "</c>")
        attributes = {node.attrib["n"]: "".join(node.itertext()) for node in element.iter("a")}
        kind, cluster, process = (int(attributes.get(name, -1)) for name in ("EventTypeNumber", "Cluster", "Proc"))
        return Event(kind, cluster, process, attributes["EventTime"], attributes)
    except (ValueError, KeyError, ElementTree.ParseError):
        return None


def _last_event(text: str) -> str:
    """Return the last event in `text`, dropping any truncated events before it.

    A full disk truncates an event, and the next one follows directly. HTCondor logs a job's end again in that case.
    """
    if not text[:1].isdigit() or "\0" in text:  # a different kind of damage, which must be reported
        return text
    while later := _HEADER_AFTER_TYPE.search(text, 4):
        text = text[later.start() - 3 :]
    return text


def _parse_event(text: str) -> Event | None:
    if header := _HEADER.match(text):
        return Event(int(header[1]), int(header[2]), int(header[3]), header[4], text[header.end() :])
    return _parse_xml(text)


class EventReader:
    """An incremental reader of events. An event that is only partly written is left for the next read."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self.path, self.offset = path, offset

    def fingerprint(self) -> bytes:
        """Return the bytes just before the offset, which show later whether the file is still the same."""
        start = max(self.offset - _FINGERPRINT_BYTES, 0)
        with suppress(OSError), self.path.open("rb") as stream:
            stream.seek(start)
            return stream.read(self.offset - start)
        return b""

    def new_events(self) -> Iterator[Event | None]:
        """Yield the events written since the last read, and None wherever the log is damaged."""
        try:
            stream = self.path.open("rb")
        except OSError:
            return
        with stream:
            if stream.seek(0, 2) < self.offset:
                yield None
            stream.seek(self.offset)
            rest = b""
            while block := stream.read(max(_BLOCK_BYTES, len(rest))):
                *complete, rest = _EVENT_END.split(rest + block)
                self.offset = stream.tell() - len(rest)
                yield from (_parse_event(_last_event(text.decode(errors="replace"))) for text in complete)
