"""Carry the example project, which lives at the repository's root, into the wheel as htsweep/project/."""

import runpy
import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithProject(build_py):
    def run(self) -> None:
        super().run()
        shipped_files = runpy.run_path("htsweep/util/shipped_files.py")
        for name in shipped_files["project_files"]():
            target = Path(self.build_lib, "htsweep", "project", name)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(name, target)


setup(cmdclass={"build_py": BuildWithProject})
