"""Compiles the profile in argv[1] to BPF in argv[2], for a process with no capabilities."""
import json
import platform
import sys

import seccomp

profile = json.load(open(sys.argv[1]))
go_arch, others = {"x86_64": ("amd64", ["x86", "x32"]), "aarch64": ("arm64", ["arm"])}[platform.machine()]
default = seccomp.ERRNO(profile["defaultErrnoRet"])
program = seccomp.SyscallFilter(default)
for arch in others:
    program.add_arch(seccomp.Arch(arch))
for rule in profile["syscalls"]:
    includes = rule.get("includes") or {}
    action = seccomp.ALLOW if rule["action"] == "SCMP_ACT_ALLOW" else seccomp.ERRNO(rule.get("errnoRet", 1))
    if includes.get("caps") or go_arch not in includes.get("arches", [go_arch]) or action == default:
        continue
    conditions = [
        seccomp.Arg(arg["index"], getattr(seccomp, arg["op"].removeprefix("SCMP_CMP_")), arg["value"], arg["valueTwo"])
        for arg in rule.get("args") or []
    ]
    for name in rule["names"]:
        if seccomp.resolve_syscall(seccomp.Arch(), name) != -1:
            program.add_rule(action, name, *conditions)
program.export_bpf(open(sys.argv[2], "wb"))
