"""Compares two directory trees."""

import hashlib
import os
import stat
from fnmatch import fnmatchcase


def describe(top, unstable_content, unstable_names):
    """Maps each path to its kind, mode and content. In the patterns, `*` also matches a slash."""
    entries = {}
    for directory, directories, files in os.walk(top):
        for name in directories + files:
            path = os.path.join(directory, name)
            relative = os.path.relpath(path, top)
            if matches(relative, unstable_names):
                continue
            mode = os.lstat(path).st_mode
            entries[relative] = stat.filemode(mode)
            if stat.S_ISLNK(mode):
                entries[relative] += f" -> {os.readlink(path)}"
            elif stat.S_ISREG(mode) and not matches(relative, unstable_content):
                with open(path, "rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
                    entries[relative] += f" {file.tell()} bytes {digest[:12]}"
    return entries


def matches(path, patterns):
    return any(fnmatchcase(path, pattern) for pattern in patterns)


def differences(outside, inside):
    return [
        f"{path}: outside {outside.get(path, 'missing')}, inside {inside.get(path, 'missing')}"
        for path in sorted(outside.keys() | inside.keys())
        if outside.get(path) != inside.get(path)
    ]
