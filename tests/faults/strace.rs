//! The points at which a launch can fail, taken from a trace of it, and making it fail there.
//!
//! strace counts the calls of each name in each process, and injects in all processes alike. So the
//! launcher's fifth `openat` would always come before init's. To reach that one, the launcher is
//! stopped at its first clone, and traced afresh from there.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::needs::Need;
use crate::support::{World, ends_in_time, eventually};

pub const ATTACHING: Need = Need::Condition("kernel.yama.ptrace_scope=0", || {
    fs::read("/proc/sys/kernel/yama/ptrace_scope").map_or(true, |scope| scope == b"0\n")
});

/// Calls that the kernel does not fail, and the C library's and the allocator's own.
const INFALLIBLE: &str = "arch_prctl brk clock_gettime clock_nanosleep close exit exit_group futex getegid geteuid \
    getgid getpid getppid getrandom gettid getuid madvise mmap mprotect mremap munmap restart_syscall rseq \
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigtimedwait sched_yield set_robust_list set_tid_address sigaltstack umask uname";

/// The `nth` call named `call` of a process.
#[derive(Clone, Debug)]
pub struct Point {
    pub call: String,
    pub nth: usize,
    /// As the clean trace shows it.
    pub line: String,
}

impl Point {
    /// Whether a kill here would come to the same as one at the next call.
    pub fn only_looks(&self) -> bool {
        let kinds = ["stat", "readlink", "access", "getdents", "getxattr", "seek"];
        kinds.iter().any(|kind| self.call.contains(kind))
    }

    /// strace's options for `effect`, such as `error=EIO`, at this point.
    pub fn options(&self, effect: &str) -> String {
        format!(
            "-etrace={0} -einject={0}:{effect}:when={1}",
            self.call, self.nth
        )
    }
}

pub struct Tracer<'a> {
    world: &'a World,
    trace: PathBuf,
    /// The strace that has attached last.
    following: Cell<Option<Pid>>,
}

impl<'a> Tracer<'a> {
    pub fn new(world: &'a World) -> Self {
        Self {
            world,
            trace: world.root.join("trace"),
            following: Cell::new(None),
        }
    }

    fn read(&self) -> String {
        fs::read_to_string(&self.trace).unwrap_or_default()
    }

    /// How many calls were failed in the last trace.
    pub fn injections(&self) -> usize {
        self.read().matches("(INJECTED)").count()
    }

    pub fn has_injected(&self) -> bool {
        self.injections() > 0 || self.read().contains("killed by SIGKILL")
    }

    /// A script that runs `"$@"` in its own process, and traces none of its children.
    pub fn launcher(&self, options: &str) -> String {
        let _ = fs::remove_file(&self.trace);
        format!(
            r#"exec strace -Dqs200 -o {} {options} "$@""#,
            self.trace.display()
        )
    }

    /// A script after which to call [`Tracer::follow_from_first_clone`].
    pub fn until_first_clone(&self) -> String {
        self.launcher("-etrace=clone,clone3 -einject=clone,clone3:signal=STOP:when=1")
    }

    /// A script after which to call [`Tracer::follow_step`]. A Task's step is a new program, whose exec would end the trace.
    pub fn until_step(&self) -> String {
        self.launcher("-f -etrace=setsid -einject=setsid:signal=STOP:when=1")
    }

    pub fn follow_step(&self, options: &str) {
        let mut step = None;
        eventually("the step stops", || {
            let trace = self.read();
            let line = trace
                .lines()
                .find(|line| line.contains("stopped by SIGSTOP"));
            step = line.and_then(|line| Pid::from_raw(line.split(' ').next()?.parse().ok()?));
            step.is_some()
        });
        self.follow_from_first_clone(step.unwrap(), options);
    }

    pub fn follow_from_first_clone(&self, launcher: Pid, options: &str) {
        eventually("the launcher stops", || {
            self.read().contains("stopped by SIGSTOP")
        });
        kill_process(tracer_of(launcher).unwrap(), Signal::KILL).unwrap();
        eventually("the first strace has gone", || {
            tracer_of(launcher).is_none()
        });
        self.follow_stopped(launcher, options);
    }

    /// Traces the stopped `process` and what it starts, up to the command, and continues it.
    pub fn follow_stopped(&self, process: Pid, options: &str) {
        let _ = fs::remove_file(&self.trace);
        let mut strace = self.world.command("strace");
        strace
            .args(["-fqs200", "-bexecve", "-o"])
            .arg(&self.trace)
            .args(options.split_whitespace());
        strace
            .arg(format!("-p{}", process.as_raw_pid()))
            .stdout(Stdio::null());
        // It is reaped with the launch's orphans.
        self.following.set(Some(
            strace.spawn().map(|child| Pid::from_child(&child)).unwrap(),
        ));
        eventually("strace has attached", || {
            self.read().contains("stopped by SIGSTOP")
        });
        kill_process(process, Signal::CONT).unwrap();
    }

    /// Whether a fault of the last trace has hit `process` itself.
    pub fn has_hit(&self, process: Pid) -> bool {
        let (trace, start) = (self.read(), format!("{} ", process.as_raw_pid()));
        let mut own = trace.lines().filter(|line| line.starts_with(&start));
        own.any(|line| line.contains("(INJECTED)") || line.contains("killed by SIGKILL"))
    }

    /// Ends the trace that [`Tracer::follow_stopped`] has begun.
    pub fn detach(&self) {
        let strace = self.following.take().unwrap();
        // Asked to end, it can wait for ever for a process whose threads are ending.
        kill_process(strace, Signal::KILL).unwrap();
        assert!(ends_in_time(strace));
    }

    /// The points of the last trace, in its order, but for those of the process `left_out`.
    pub fn points(&self, left_out: Option<Pid>) -> Vec<Point> {
        let (trace, mut counts, mut points) = (self.read(), HashMap::new(), BTreeMap::new());
        let mut queries = Vec::new();
        for (position, line) in trace.lines().enumerate() {
            let rest = line.trim_start_matches(|c: char| c.is_ascii_digit());
            let pid = line[..line.len() - rest.len()]
                .parse()
                .ok()
                .and_then(Pid::from_raw);
            let Some((call, _)) = rest.trim_start().split_once('(') else {
                continue;
            };
            let is_call = call.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
                && !call.starts_with("syscall_");
            let nth = *counts
                .entry((pid, call))
                .and_modify(|count| *count += 1)
                .or_insert(1);
            // The first line may be strace's own exec.
            let is_ours = position > 0 && (pid.is_none() || pid != left_out);
            let is_query =
                line.contains("F_GETFD") || (call == "prlimit64" && line.contains(", NULL, "));
            let can_fail = !INFALLIBLE.split(' ').any(|name| name == call);
            // The fault would hit this call too, even if it were meant for another process's.
            queries.extend(is_query.then_some((call, nth)));
            if is_call && is_ours && can_fail {
                let point = Point {
                    call: call.into(),
                    nth,
                    line: line.chars().take(160).collect(),
                };
                points.entry((call, nth)).or_insert((position, point));
            }
        }
        points.retain(|key, _| !queries.contains(key));
        let mut points: Vec<_> = points.into_values().collect();
        points.sort_by_key(|(position, _)| *position);
        assert!(points.len() > 5, "{trace}");
        points.into_iter().map(|(_, point)| point).collect()
    }
}

fn tracer_of(process: Pid) -> Option<Pid> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.as_raw_pid())).unwrap();
    let tracer = status
        .lines()
        .find_map(|line| line.strip_prefix("TracerPid:"));
    Pid::from_raw(tracer.unwrap().trim().parse().unwrap())
}
