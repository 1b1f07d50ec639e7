//! Judging a launch that met with a fault: it runs with every protection, or says why it does not.

use std::fs;

use orka_policy::trust::Records;

use super::leftovers::Inventory;
use super::subject::{Interface, Subject, Twist};
use crate::support::{Ran, Run};

/// The status that the probe ends with.
const PROBED: i32 = 7;

#[derive(Clone, Copy, Debug)]
pub enum Fault<'a> {
    /// The launch must not notice.
    Harmless,
    /// If the launch fails, its message must have this cause.
    Error(&'a str),
    /// Errors in several processes, which may have hit the message or the tidying up.
    Several,
    Kill,
}

pub struct Judge<'a> {
    pub subject: &'a Subject<'a>,
    probe: String,
    /// What the probe prints when nothing goes wrong.
    report: String,
    inventory: Inventory,
    complaints: Vec<String>,
}

impl<'a> Judge<'a> {
    pub fn new(subject: &'a Subject<'a>) -> Self {
        let namespaces = ["cgroup", "ipc", "mnt", "net", "pid", "user", "uts"].map(|kind| {
            fs::read_link(format!("/proc/self/ns/{kind}"))
                .unwrap()
                .display()
                .to_string()
        });
        let probe = format!(
            "secrets='{}' frozen='{}' pinned='{}' host_namespaces='{}'\n{}",
            subject.secrets,
            subject.frozen,
            if subject.interface.is_native() {
                "sub"
            } else {
                ""
            },
            namespaces.join(" "),
            include_str!("probe.sh")
        );
        check_the_probe(subject, &probe);
        let clean = subject.launch(&probe, Twist::none()).result();
        clean.fails(PROBED, &[]);
        for line in clean
            .stdout
            .lines()
            .filter_map(|line| line.strip_prefix("open "))
        {
            assert!(!is_promised(subject, line), "{line}: {clean:#?}");
        }
        Self {
            subject,
            probe,
            report: clean.stdout,
            inventory: Inventory::take(subject.world),
            complaints: Vec::new(),
        }
    }

    /// Takes what exists now for no launch's doing.
    pub fn take_stock(&mut self) {
        self.inventory = Inventory::take(self.subject.world);
    }

    /// Launches the probe, and notes what is wrong with the result. Returns whether it ran to its end.
    pub fn judge(&mut self, title: &str, fault: Fault<'_>, twist: Twist<'_>) -> bool {
        self.judge_in_hindsight(title, || fault, twist)
    }

    /// For a fault whose kind is known only afterwards.
    pub fn judge_in_hindsight<'f>(
        &mut self,
        title: &str,
        fault: impl FnOnce() -> Fault<'f>,
        twist: Twist<'_>,
    ) -> bool {
        println!("{title}");
        let ran = self.launch(twist);
        let fault = fault();
        if let Err(complaint) = self
            .check_result(&ran, fault)
            .and_then(|()| self.check_leftovers(&ran, fault))
        {
            self.complaints
                .push(format!("{title}: {complaint}: {ran:?}"));
            self.recover();
            self.take_stock();
        }
        ran.status == PROBED
    }

    fn launch(&self, twist: Twist<'_>) -> Ran {
        let _ = fs::remove_file(self.subject.world.path("mark"));
        let launched = self.subject.launch(&self.probe, twist);
        // A container outlives its runtime, by design.
        if launched.status < 0 || launched.leaves_container {
            self.subject.delete_containers(false);
        }
        self.inventory.await_processes();
        launched.result()
    }

    fn check_result(&self, ran: &Ran, fault: Fault<'_>) -> Result<(), String> {
        let world = self.subject.world;
        let is_recorded =
            || Records::new(world.path("~/.local/state/orka")).suspects(&world.path("mark"));
        let names = |cause: &str| {
            ran.stderr.to_lowercase().contains(&cause.to_lowercase()) && ran.stderr.contains(": ")
        };
        // A probe that is being killed may leave out a line, or cut one short.
        let is_usual = |line: &str| self.report.lines().any(|usual| usual.starts_with(line));
        let complaint = match fault {
            _ if !ran.stdout.lines().all(is_usual) => "a protection is missing",
            _ if ran.stderr.contains("panicked") => "it panicked",
            _ if self.subject.interface.is_native() && !is_recorded() => {
                "the run is not in the journal"
            }
            _ if ran.status == PROBED && ran.stdout == self.report => return Ok(()),
            _ if ran.status == PROBED || ran.status == 0 => "the result is wrong",
            Fault::Harmless => "it failed",
            Fault::Error(cause) if ran.status > 0 && names(cause) => return Ok(()),
            Fault::Several if ran.status > 0 => return Ok(()),
            Fault::Kill if matches!(ran.status, -9 | 137) || names("") => return Ok(()),
            _ => "the failure is not explained",
        };
        Err(complaint.into())
    }

    /// A launcher that is killed, or fails as it tidies up, leaves that to the next one.
    fn check_leftovers(&self, ran: &Ran, fault: Fault<'_>) -> Result<(), String> {
        let world = self.subject.world;
        let left = self.inventory.added_since(world);
        let may_wait = match fault {
            Fault::Harmless => false,
            Fault::Kill | Fault::Several => true,
            _ => !ran.stdout.is_empty(),
        };
        if may_wait && !left.is_empty() {
            self.recover();
        }
        match self.inventory.added_since(world) {
            left if left.is_empty() => Ok(()),
            left => Err(format!("it left {left:?}")),
        }
    }

    fn recover(&self) {
        self.subject.delete_containers(false);
        let ran = self.launch(Twist::none());
        assert_eq!(
            (ran.status, &ran.stdout),
            (PROBED, &self.report),
            "{ran:?}\n{}",
            self.complaints.join("\n")
        );
    }

    /// Checks that there was nothing to complain of, and that no harm was done to the next launch.
    pub fn conclude(self) {
        self.recover();
        assert!(
            self.complaints.is_empty(),
            "\n{}",
            self.complaints.join("\n")
        );
    }
}

/// Whether the interface, as [`Subject`] calls it, closes what a line of the probe's finds open.
fn is_promised(subject: &Subject<'_>, opening: &str) -> bool {
    let interface = subject.interface;
    match opening {
        "memory" => {
            interface == Interface::Memory || (interface.is_oci() && subject.world.is_root())
        }
        // Their output is a pipe, which Landlock does not restrict, so the probe cannot tell there.
        "landlock" => {
            interface.is_native() && !matches!(interface, Interface::Task | Interface::Joined)
        }
        "system" => interface != Interface::Writable,
        "namespace user" | "namespace cgroup" => interface.is_native(),
        "namespace net" => interface.is_native() || interface == Interface::Bwrap,
        _ if opening.starts_with("descriptor") => interface != Interface::Bwrap,
        _ => true,
    }
}

/// Outside a sandbox, on a copy of the home, the probe must find every secret and file open.
fn check_the_probe(subject: &Subject<'_>, probe: &str) {
    let mut outside = subject
        .workshop
        .shell(r#"cp -a "$1" copy && cd "copy/$2" && sh -c "$0" 7</dev/null; rm -rf ~/copy"#);
    let world = subject.world;
    let report = outside
        .arg(probe)
        .arg(&world.home)
        .arg(world.project.strip_prefix(&world.home).unwrap())
        .run()
        .ok();
    let secrets = subject
        .secrets
        .split(' ')
        .map(|file| format!("secret {file}"));
    let files = subject.frozen.split(' ').map(|file| format!("file {file}"));
    let others = [
        "descriptor 7",
        "memory",
        "namespace mnt",
        "capabilities CapBnd:",
    ];
    let parent = subject.interface.is_native().then(|| "parent".into());
    for opening in secrets
        .chain(files)
        .chain(parent)
        .chain(others.map(String::from))
    {
        assert!(
            report.contains(&format!("open {opening}\n")),
            "{opening}: {report}"
        );
    }
}
