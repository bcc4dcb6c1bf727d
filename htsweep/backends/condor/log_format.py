"""The events in a job's log, as text or, if `log_xml` was set, as XML.

HTCondor's Python bindings read these too, but an access point may lack them, and they stop at a type of event that is
newer than they are. The tests hold the two readers to the same answers.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

_BLOCK = 1024**2
_MARK = 256
_END = re.compile(rb"\n(?:\.\.\.|</c>)\n")
_HEAD = re.compile(r"(\d{3}) \((\d+)\.(-?\d+)\.-?\d+\) (\d[\d/-]+[ T][\d:.]+Z?) ?")
_AFTER_A_KIND = re.compile(r" \(\d+\.-?\d+\.-?\d+\) \d")  # the part of a head that is quick to search for
# Where the text of an event has each attribute. Which of them an event has at all depends on its type.
_IN_TEXT = {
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
        """One of HTCondor's attributes of the event, or nothing."""
        if isinstance(self.body, dict):
            return self.body.get(name, "").strip()
        found = _IN_TEXT[name].search(self.body)
        return found[1].strip() if found else ""

    def number(self, name: str) -> int:
        return int(self.get(name) or 0)

    @property
    def timestamp(self) -> float:
        """The time is local unless it ends in Z, and on old pools has no year."""
        numbers = [int(part) for part in re.findall(r"\d+", self.time.partition(".")[0])]
        if "/" in self.time:
            now = time.localtime()
            numbers.insert(0, now.tm_year - (numbers[0] > now.tm_mon))
        stamp = "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}".format(*numbers)
        return datetime.fromisoformat(stamp + "+00:00" * self.time.endswith("Z")).timestamp()


def _from_xml(text: str) -> Event | None:
    from xml.etree import ElementTree

    try:
        element = ElementTree.fromstring(text[text.index("<c>") :] + "</c>")
        facts = {one.attrib["n"]: "".join(one.itertext()) for one in element.iter("a")}
        kind, cluster, process = (int(facts.get(name, -1)) for name in ("EventTypeNumber", "Cluster", "Proc"))
        return Event(kind, cluster, process, facts["EventTime"], facts)
    except (ValueError, KeyError, ElementTree.ParseError):
        return None


def _last_event(text: str) -> str:
    """A full disk cuts an event short, and the next is written straight after. A job's end is then logged again."""
    if not text[:1].isdigit() or "\0" in text:  # other damage, which is not to be passed over
        return text
    while later := _AFTER_A_KIND.search(text, 4):
        text = text[later.start() - 3 :]
    return text


def _parse(text: str) -> Event | None:
    if head := _HEAD.match(text):
        return Event(int(head[1]), int(head[2]), int(head[3]), head[4], text[head.end() :])
    return _from_xml(text)


class Reader:
    """Goes on from where it stopped. An event that is half written waits for the next time."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self.path, self.offset = path, offset

    def last_read(self) -> bytes:
        """What lies just before the offset, by which to know the same file again."""
        start = max(self.offset - _MARK, 0)
        with suppress(OSError), self.path.open("rb") as stream:
            stream.seek(start)
            return stream.read(self.offset - start)
        return b""

    def news(self) -> Iterator[Event | None]:
        """None stands for damage."""
        try:
            stream = self.path.open("rb")
        except OSError:
            return
        with stream:
            if stream.seek(0, 2) < self.offset:
                yield None
            stream.seek(self.offset)
            rest = b""
            while block := stream.read(max(_BLOCK, len(rest))):
                *whole, rest = _END.split(rest + block)
                self.offset = stream.tell() - len(rest)
                yield from (_parse(_last_event(text.decode(errors="replace"))) for text in whole)
