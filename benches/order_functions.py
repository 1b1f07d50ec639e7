#!/usr/bin/env python3
"""Writes a program's start-up.ld: the functions that launches run, to be linked side by side.

usage: order_functions.py PROGRAM 'ARGUMENTS'... >shim/NAME/start-up.ld

PROGRAM is a release build with symbols (cargo rustc --release --bin NAME -- -C strip=none; a change to
the profile would rename some functions). Each ARGUMENTS is one
launch, run with a breakpoint on every function. Each adds its functions after those of the one
before, grouped by the processes that run them, since each process maps its pages anew.
For orka-run give bwrap's agent layout, `-- true`, a longer command and the OCI verbs; for
orka, a Task and an agent.
Run it as root on x86_64, in a small git project with a shadow, and with PROGRAM on a read-only
mount, from which the OCI verbs do not restart it.
"""
import ctypes
import glob
import os
import re
import shlex
import signal
import subprocess
import sys

TRACEME, PEEKUSER, POKEUSER, CONTINUE, DETACH, SETOPTIONS = 0, 3, 6, 7, 17, 0x4200
FOLLOW_FORKS_AND_EXEC, EXEC_EVENT, ALL_CHILDREN, INSTRUCTION_POINTER = 0x1E, 4, 0x40000000, 128
KCMP, SAME_MEMORY = 312, 1
ptrace, syscall = ctypes.CDLL(None).ptrace, ctypes.CDLL(None).syscall
ptrace.restype, ptrace.argtypes = ctypes.c_long, [ctypes.c_long] * 4


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def write(pid, base, contents):
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        for offset, content in contents.items():
            os.pwrite(memory.fileno(), content, base + offset)


def offsets_run(program, arguments, offsets):
    """For each process with memory of its own, those of the functions' offsets that it reaches, in order."""
    pid = os.fork()
    if pid == 0:
        os.dup2(2, 1)
        ptrace(TRACEME, 0, 0, 0)
        os.execv(program, [program, *arguments])
    os.waitpid(pid, 0)
    base = next(int(line.split("-")[0], 16) for line in open(f"/proc/{pid}/maps") if program in line)
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        original = {offset: os.pread(memory.fileno(), 1, base + offset) for offset in offsets}
    breakpoints = dict.fromkeys(offsets, b"\xcc")
    write(pid, base, breakpoints)
    reached, owners = {pid: []}, {pid: pid}
    ptrace(SETOPTIONS, pid, 0, FOLLOW_FORKS_AND_EXEC)
    ptrace(CONTINUE, pid, 0, 0)
    while True:
        try:
            pid, status = os.waitpid(-1, ALL_CHILDREN)
        except ChildProcessError:
            return list(reached.values())
        if status >> 16 == EXEC_EVENT:
            ptrace(DETACH, pid, 0, 0)
        elif os.WIFSTOPPED(status):
            if pid not in owners:
                owners[pid] = next((other for other in reached if syscall(KCMP, pid, other, SAME_MEMORY, 0, 0) == 0), pid)
                if owners[pid] == pid:
                    reached[pid] = []
                    write(pid, base, breakpoints)
            stop, offset = os.WSTOPSIG(status), ptrace(PEEKUSER, pid, INSTRUCTION_POINTER, 0) - base - 1
            if status >> 8 == signal.SIGTRAP and offset in original:
                write(pid, base, {offset: original[offset]})
                ptrace(POKEUSER, pid, INSTRUCTION_POINTER, base + offset)
                reached[owners[pid]].append(offset)
            ptrace(CONTINUE, pid, 0, 0 if stop in (signal.SIGTRAP, signal.SIGSTOP) else stop)


def pattern(name, members):
    """What selects the function in a linker script, if anything does."""
    if name.startswith(("_ZN", "_R")) or name == "main":
        # Without the parts of a name that change from one build or compiler to the next.
        stable = re.sub(r"17h[0-9a-f]{16}E.*|Cs[0-9a-zA-Z]{9,}_|B[0-9a-zA-Z]{0,2}_|\.\d+$", "*", name)
        stable = re.sub(r"[*]+", "*", stable)
        return f"*(.text.{stable} .text.unlikely.{stable})"
    return f"*/{members[name]}(.text .text.*)" if name in members else None


def main():
    program = os.path.realpath(sys.argv[1])
    symbols = [line.split() for line in output("nm", "-n", "--defined-only", program).splitlines()]
    functions = {int(address, 16): name for address, kind, name in symbols if kind in "tTi"}
    directory = os.path.dirname(output("cc", "-print-file-name=libc.a").strip())
    archives = output("nm", "-A", "--defined-only", "--quiet", f"{directory}/libc.a", *glob.glob(f"{directory}/libm-*.a"))
    entries = [line.split(":") for line in archives.splitlines() if line.count(":") == 2]
    members = {rest.split()[-1]: f"{os.path.basename(archive)[:4]}*.a:{member}" for archive, member, rest in entries}

    processes = []
    for arguments in sys.argv[2:]:
        launcher, *children = offsets_run(program, shlex.split(arguments), functions)
        # The first child builds the sandbox. A later one is there only if the command lasts.
        for offsets in [*children[:1], launcher, *children[1:]]:
            processes.append(dict.fromkeys(filter(None, (pattern(functions[offset], members) for offset in offsets))))
    lines = dict.fromkeys(line for process in processes for line in process)
    lines = sorted(lines, key=lambda line: [line not in process for process in processes])
    lines = ["*crt1.o(.text)", "*crtbegin*.o(.text)", *lines]
    print("/* Generated by benches/order_functions.py. A stale line costs a little speed and nothing else. */")
    print("SECTIONS { .iplt : { *(.iplt) } .text.start_up : {", *lines, "} } INSERT BEFORE .text;", sep="\n")


main()
