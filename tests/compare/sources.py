"""Gets a project's source with its registry's ordinary client, and so from the user's own mirrors."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "orka-compare")


class Unavailable(Exception):
    pass


def get(source):
    """The directory with the files of `REGISTRY NAME VERSION`."""
    registry, name, version = source.split()
    kept = CACHE / f"{registry}-{name}-{version}"
    if not kept.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            REGISTRIES[registry](name, version, Path(scratch)).rename(kept)
    return kept


def call(directory, *command):
    try:
        done = subprocess.run(command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except FileNotFoundError:
        raise Unavailable(f"{command[0]} is not installed") from None
    if done.returncode:
        raise Unavailable(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def unpack(scratch, pattern):
    archives = [path for path in scratch.glob(pattern) if path.suffix != ".asc"]
    if not archives:
        raise Unavailable(f"the registry has no {pattern}")
    (scratch / "tree").mkdir()
    call(scratch, "tar", "-xf", archives[0], "-C", "tree", "--strip-components=1")
    return scratch / "tree"


def pypi(name, version, scratch):
    call(scratch, "python3", "-m", "pip", "download", "--no-deps", "--no-binary", name, f"{name}=={version}")
    return unpack(scratch, "*.tar.gz")


def npm(name, version, scratch):
    call(scratch, "npm", "pack", f"{name}@{version}")
    return unpack(scratch, "*.tgz")


def crate(name, version, scratch):
    call(scratch, "cargo", "init", "--name", "stub", "--vcs", "none")
    call(scratch, "cargo", "add", f"{name}@={version}")
    packages = json.loads(call(scratch, "cargo", "metadata", "--format-version", "1"))["packages"]
    manifest = next(package["manifest_path"] for package in packages if package["name"] == name)
    return shutil.copytree(Path(manifest).parent, scratch / "tree")


def debian(name, version, scratch):
    """The authors' own archive, without Debian's changes. apt gets lists of its own, so that it needs no root."""
    state = CACHE / "apt"
    settings = {"Etc::SourceList": state / "sources.list", "Etc::SourceParts": "-", "State::Lists": state / "lists"}
    apt = ["apt-get", f"-oDir::Cache={state}", *(f"-oDir::{key}={value}" for key, value in settings.items())]
    (state / "lists/partial").mkdir(parents=True, exist_ok=True)
    line = "deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)"
    lines = call(scratch, "apt-get", "indextargets", "--format", line, "Origin: Debian", "Identifier: Packages")
    (state / "sources.list").write_text("\n".join(sorted(set(lines.splitlines()))) + "\n")
    call(scratch, *apt, "update")
    call(scratch, *apt, "source", "--download-only", "--only-source", name)
    return unpack(scratch, f"{name}_{version}.orig.tar.*")


REGISTRIES = {"pypi": pypi, "npm": npm, "crate": crate, "debian": debian}
