//! A child process that does what it is told, one line at a time, and answers each with a line.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::unistd::{Gid, Uid};
use orka_runtime::cgroup::{Attacher, Cgroup, Limits, Placement, Request};
use rustix::process::Pid;

use crate::fixture::{deny_all, pids};

pub const ARGUMENT: &str = "--probe";
pub const NOBODY: u32 = 65534;

pub struct Probe {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Probe {
    pub fn start() -> Self {
        let mut command = Command::new("/proc/self/exe");
        command.arg(ARGUMENT);
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        Self { child, answers }
    }

    /// A probe that came in the way a launcher would bring it.
    pub fn through(cgroup: &Cgroup, attacher: &Attacher) -> Self {
        let mut probe = Self::start();
        if attacher.needs_pid() {
            attacher.attach(probe.pid()).unwrap();
        } else {
            let handle = serde_json::to_string(cgroup).unwrap();
            assert_eq!(probe.ask(&format!("enter {handle}")), "ok");
        }
        probe
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// The answer is empty if the probe died.
    pub fn ask(&mut self, request: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{request}").unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        answer.trim_end().to_owned()
    }

    pub fn wait(&mut self) -> ExitStatus {
        crate::fixture::eventually(|| !self.is_running());
        self.child.wait().unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn serve() {
    for line in std::io::stdin().lines() {
        let line = line.unwrap();
        let (verb, argument) = line.split_once(' ').unwrap_or((&line, ""));
        match obey(verb, argument) {
            Ok(answer) => println!("{answer}"),
            Err(error) => println!("{error}"),
        }
    }
}

fn obey(verb: &str, argument: &str) -> Result<String, Box<dyn std::error::Error>> {
    match verb {
        "enter" => {
            let cgroup: Cgroup = serde_json::from_str(argument)?;
            cgroup.attacher()?.attach_self(false)?;
        }
        "allocate" => {
            let mebibytes: usize = argument.parse()?;
            std::hint::black_box(vec![1_u8; mebibytes << 20]);
        }
        "fork" => {
            let mut sleep = Command::new("sleep");
            sleep.arg("60").stdout(Stdio::null()).spawn()?;
        }
        "spin" => {
            let end = Instant::now() + Duration::from_millis(argument.parse()?);
            while Instant::now() < end {}
        }
        "read" => drop(std::fs::File::open(argument)?),
        "write" => drop(std::fs::File::options().write(true).open(argument)?),
        "become-nobody" => {
            nix::unistd::setgroups(&[])?;
            nix::unistd::setgid(Gid::from_raw(NOBODY))?;
            nix::unistd::setuid(Uid::from_raw(NOBODY))?;
        }
        "create-automatic" => return create(Placement::Automatic, pids(5)),
        "create-limited" => return create(Placement::Path(argument.into()), pids(5)),
        "create-unlimited" => return create(Placement::Path(argument.into()), deny_all()),
        _ => panic!("unknown request {verb}"),
    }
    Ok("ok".to_owned())
}

fn create(placement: Placement, limits: Limits) -> Result<String, Box<dyn std::error::Error>> {
    let request = Request { placement, limits };
    let cgroup = Cgroup::plan(&request)?;
    cgroup.create(&request)?;
    Ok(serde_json::to_string(&cgroup)?)
}
