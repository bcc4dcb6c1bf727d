"""The most memory that a process and its descendants have had together, with the files of a disk that is in memory."""

import contextlib
import shutil
import subprocess
import threading
import time
from collections import defaultdict
from pathlib import Path


class Peak(threading.Thread):
    def __init__(self, pid, disk):
        super().__init__(daemon=True)
        self.pid, self.disk, self.megabytes = pid, disk, 0

    def run(self):
        while True:
            kilobytes = sum(map(_share, _family(self.pid))) + shutil.disk_usage(self.disk).used / 1024
            self.megabytes = max(self.megabytes, round(kilobytes / 1024))
            time.sleep(2)


def _family(pid):
    children = defaultdict(list)
    for line in subprocess.check_output(["ps", "-eo", "ppid=,pid="], text=True).splitlines():
        parent, child = map(int, line.split())
        children[parent].append(child)
    family = [pid]
    for member in family:
        family += children[member]
    return family


def _share(pid):
    """Pages that several processes have are shared out among them."""
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return 0
