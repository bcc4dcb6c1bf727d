"""A project on a machine that has no scheduler's tools, and reaches a real sshd."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from conftest import REPOSITORY, Lab

INSTALLED = ".local/share/htsweep"


class Laptop(Lab):
    def __init__(self, root, backend, config, home):
        super().__init__(root, backend)
        self.config, self.home = config, home
        self.there = home / "htsweep-projects" / root.name.replace(" ", "_")
        paths = self.env["PATH"].split(":")
        plain = [path for path in paths if not any(shutil.which(tool, path=path) for tool in ("sbatch", "condor_q"))]
        self.env = {name: value for name, value in self.env.items() if name not in ("CONDOR_CONFIG", "SLURM_CONF")}
        self.env["PATH"] = ":".join(plain)
        self.extra = f"host: ap\nssh: ssh -F {config}\n"
        self.settings("")

    def another(self, root):
        return Laptop(root, self.backend, self.config, self.home)

    def logins(self):
        return int(subprocess.check_output([Path(self.config).parent / "bin/ap-logins"]))

    def hang_up(self):
        """End the shared connection, as a lost network would."""
        socket = f"-oControlPath=/tmp/htsweep-ssh-{os.getuid()}/%C"
        subprocess.run(["ssh", "-F", self.config, socket, "-Oexit", "ap"], check=True, capture_output=True)

    def profile(self, line):
        with (self.home / ".bash_profile").open("a") as stream:
            stream.write(line + "\n")

    def shim_there(self, tool, script):
        """Put a script in front of a tool on the host, as `shim` does locally."""
        path = self.write(self.home / "shims" / tool, f"#!/bin/bash\nREAL={shutil.which(tool)}\n{script}\n")
        path.chmod(0o755)
        self.profile(f"PATH={path.parent}:$PATH")
        return path

    def share_libraries(self, folder):
        """Give a folder of installations the libraries that the tests share, which saves a minute."""
        self.cli("list")
        folder.mkdir(parents=True)
        for libraries in (self.home / INSTALLED).resolve().glob("libraries-*"):
            (folder / libraries.name).symlink_to(libraries)

    def close(self):
        self.outside = self.home  # where its jobs are
        super().close()


@contextmanager
def laptop(tmp_path, backend):
    """Yield a Laptop with its own sshd. Tests share the installation on the host, which takes a minute."""
    command = [REPOSITORY / "tests/ssh-access-point", "run", "bash", "-c", 'echo "$AP_SSH_CONFIG" "$AP_HOME"; cat']
    env = {**os.environ, "PATH": Lab(tmp_path / "my project", backend).env["PATH"]}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sshd:
        config, home = sshd.stdout.readline().split()
        lab = Laptop(tmp_path / "my project", backend, config, Path(home))
        shared = Path(os.environ["HTSWEEP_RIGS"], "on-hosts")
        shared.mkdir(exist_ok=True)
        (lab.home / INSTALLED).parent.mkdir(parents=True)
        (lab.home / INSTALLED).symlink_to(shared)
        for name, value in os.environ.items():  # where packages come from
            if name.startswith(("PIP_", "SSL_CERT_")):
                lab.profile(f"export {name}='{value}'")
        if (Path.home() / ".config/pip").is_dir():
            shutil.copytree(Path.home() / ".config/pip", lab.home / ".config/pip")
        lab.profile("echo Welcome; echo your quota is fine >&2")
        yield lab
        lab.close()
