"""Runs a command on either side of the sandbox, as an ordinary user."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


class Result(NamedTuple):
    status: int | str
    output: str


def run(command, directory, environment, seconds):
    """Runs with no input and no terminal. What is left of its process group afterwards is killed."""
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            cwd=directory,
            env=environment | {"PWD": str(directory)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = "timeout"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        return Result(status, output.read().decode(errors="replace"))


def add_programs_option(parser):
    parser.add_argument("--programs", metavar="DIR", help="where orka-run is (default: on PATH)")


def find_sandbox(programs):
    """The words to put before a command. If root calls this, the whole script runs again as nobody instead."""
    found = shutil.which("orka-run", path=programs)
    if not found:
        sys.exit(f"no orka-run in {programs or 'PATH'}; name its directory with --programs")
    if os.geteuid() == 0:
        sys.exit(run_again_as_nobody(found))
    return [os.path.abspath(found), "--"]


def run_again_as_nobody(orka_run):
    """Uses copies and the system's tools, since root's checkout and tools may be closed to others."""
    user = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory(prefix="orka-compare-") as top:
        os.chmod(top, 0o755)
        copy, home = Path(top, "compare"), Path(top, "home")
        shutil.copytree(HERE, copy)
        shutil.copy(orka_run, copy)
        home.mkdir()
        os.chown(home, user.pw_uid, user.pw_gid)
        words = ("LANG", "TERM", "CERT", "CA_BUNDLE", "PROXY")
        environment = {name: value for name, value in os.environ.items() if any(w in name.upper() for w in words)}
        environment |= {"PATH": SYSTEM_PATH, "HOME": str(home), "USER": user.pw_name, "LOGNAME": user.pw_name}
        command = [copy / Path(sys.argv[0]).name, *sys.argv[1:], "--programs", copy]
        return subprocess.call(command, cwd=home, env=environment, user=user.pw_uid, group=user.pw_gid, extra_groups=[])
