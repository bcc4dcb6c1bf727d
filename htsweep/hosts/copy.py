"""A project's copy on a host: whose it is, and how files that were sent take their places."""

from __future__ import annotations

import filecmp
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from htsweep.errors import HtsweepError
from htsweep.files import made_once
from htsweep.hosts.identity import ID_FILE
from htsweep.hosts.listing import digest, entry
from htsweep.hosts.messages import Entry, Offer, Request, Source, Wants
from htsweep.names import COPY_RECORDS
from htsweep.progress import log
from htsweep.staging import carried
from htsweep.store import records
from htsweep.units import listed

INCOMING = f"{COPY_RECORDS}/incoming"  # files/ and commits/, until all have come


@dataclass
class Whose:
    id: str
    origin: str


@dataclass
class Received:
    files: dict[str, tuple[Entry, Entry]] = field(default_factory=dict)  # each as it was sent, and as it landed
    descriptions: list[str] = field(default_factory=list)


class Copy:
    def __init__(self, request: Request) -> None:
        folder = os.path.expandvars(os.path.expanduser(request.folder))
        self.host, self.root = request.host, Path(Path.home(), folder).resolve()
        if "$" in folder or self.root in (Path.home().resolve(), *Path.home().resolve().parents):
            problem = "has a variable that is not set there" if "$" in folder else "is no folder for one project"
            raise HtsweepError(f"host_dir, {request.folder}, {problem}", "name one such as ~/projects/NAME")
        self.records, self.incoming = self.root / COPY_RECORDS, self.root / INCOMING
        self._claim(Whose(request.project, request.origin))

    def _claim(self, ours: Whose) -> None:
        if not self.records.exists():
            made_once(self.records, lambda draft: records.write(draft / "project.json", ours))
        theirs = records.read(self.records / "project.json", Whose) or ours
        if theirs.id != ours.id:
            problem = f"{self.root} on {self.host} is the copy of another project, {theirs.origin}"
            hint = (
                f"give this one a `host_dir` of its own; or, if the two are one project: echo {theirs.id} > {ID_FILE}"
            )
            raise HtsweepError(problem, hint)

    def has(self, descriptions: str) -> bool:
        with suppress(FileNotFoundError):
            return (self.records / "descriptions.txt").read_text() == descriptions
        return False

    def received(self) -> Received:
        return records.read_if_whole(self.records / "received.json", Received) or Received()

    def _differing(self, offer: Offer, received: Received) -> list[str]:
        """What has changed on either side."""
        return [
            name for name, sent in offer.entries.items() if received.files.get(name) != (sent, entry(self.root / name))
        ]

    def wants(self, offer: Offer) -> Wants:
        received = self.received()
        differing = self._differing(offer, received)
        self._refuse_links(differing, offer, received)
        files = [name for name in differing if offer.entries[name].kind == "file"]
        commits = set(offer.source.revisions.values()) if offer.source else set()
        lacking = [commit for commit in sorted(commits) if not carried.checkout(self.root, commit).exists()]
        earlier = received.files if offer.source else received.descriptions
        return Wants(str(self.root), files, lacking, [name for name in earlier if name not in offer.entries])

    def _refuse_links(self, names: list[str], offer: Offer, received: Received) -> None:
        """Nothing is written through a link that was made here, which may lead to results or to what others share."""
        folders = {str(folder) for name in names for folder in Path(name).parents}
        folders |= {name for name in names if offer.entries[name].kind == "folder"}
        for name in sorted(folders):
            is_ours = name in received.files and received.files[name][1].kind == "link"
            if (self.root / name).is_symlink() and not is_ours:
                problem = f"{self.root / name} on {self.host} is a link, where this project has a folder to send"
                raise HtsweepError(problem, "remove the link there; or, to use what it leads to, the folder here")

    def take(self, offer: Offer) -> None:
        """Once all that was wanted has come. What was edited here is set aside, and never lost."""
        received, edits = self.received(), _Edits(self)
        for name in sorted(offer.gone, reverse=True):
            self._remove(name, received.files.pop(name)[1], edits)
        for name in sorted(self._differing(offer, received)):
            sent, (_, landed) = offer.entries[name], received.files.get(name, (None, None))
            self._place(name, sent, landed, edits)
            received.files[name] = (sent, entry(self.root / name) or sent)
        received.descriptions = [
            name for name in {*received.descriptions, *offer.descriptions} if name in received.files
        ]
        records.write(self.records / "received.json", received)
        if offer.source:
            self._note(offer.source, received)
        (self.records / "descriptions.txt").write_text(digest(offer.entries, offer.descriptions))
        shutil.rmtree(self.incoming, ignore_errors=True)
        edits.report()

    def _remove(self, name: str, landed: Entry, edits: _Edits) -> None:
        path = self.root / name
        if landed.kind == "folder":
            with suppress(OSError):
                path.rmdir()
        elif entry(path) == landed:
            path.unlink()
        elif entry(path):
            edits.set_aside(name)

    def _place(self, name: str, sent: Entry, landed: Entry | None, edits: _Edits) -> None:
        path, new = self.root / name, self.incoming / "files" / name
        if sent.kind == "folder" and entry(path) == sent:
            return
        if sent.kind == "file" and not new.is_file():
            raise HtsweepError(f"{name} changed while the project was being sent", "run the same command again")
        now = entry(path)
        is_the_same = now == sent or (new.is_file() and path.is_file() and filecmp.cmp(new, path, shallow=False))
        if now and (now.kind == "folder" or not (now == landed or is_the_same)):
            with suppress(OSError):
                path.rmdir()
            if os.path.lexists(path):
                edits.set_aside(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if sent.kind == "file":
            shutil.move(new, path)
            return
        path.unlink(missing_ok=True)
        if sent.kind == "link":
            path.symlink_to(sent.link)
        else:
            path.mkdir()

    def _note(self, source: Source, received: Received) -> None:
        landed = {name: received.files[name][1] for name in source.code if name in received.files}
        stamps = {name: (one.size, one.time) if one.kind == "file" else None for name, one in landed.items()}
        commits = carried.checkout(self.root, "")
        commits.mkdir(exist_ok=True)
        for path in commits.iterdir():
            if path.name not in source.revisions.values():
                shutil.rmtree(path)
        for commit in source.revisions.values():
            if not (commits / commit).exists():
                (self.incoming / "commits" / commit).rename(commits / commit)
        known = carried.Carried(source.commit, source.dirty, stamps, source.revisions, source.prefix, source.written)
        carried.write(self.root, known)


class _Edits:
    def __init__(self, copy: Copy) -> None:
        self.host, self.root, self.names = copy.host, copy.root, list[str]()
        self.folder = copy.records / "edits" / f"{time.strftime('%Y%m%dT%H%M%S')}-{os.getpid()}"

    def set_aside(self, name: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(self.root / name, self.folder / name)
        self.names.append(name)

    def report(self) -> None:
        if self.names:
            edited = f"{listed(self.names)} had been edited on {self.host}"
            log.warning(f"{edited}; this machine's version now counts, and the other is kept there in {self.folder}")
