//! No commit is lost, and the host's repository stays sound, through kills, races and a full disk.

use rustix::process::{Signal, kill_process};

use super::super::host;
use super::dice::{Dice, for_each_seed};
use super::layouts::Layout;
use super::site::{Lasting, Site};
use crate::standalone::changes::watcher;
use crate::support::{Ran, Run, World, amount, eventually};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ending {
    Exit,
    KillLauncher,
    KillWatcher,
    KillBoth,
}

const ENDINGS: [Ending; 4] = [
    Ending::KillBoth,
    Ending::KillLauncher,
    Ending::KillWatcher,
    Ending::Exit,
];

const GC: &str = "git gc -q --prune=now";

pub fn kills(world: &World, layout: Layout) {
    for_each_seed(&format!("{layout:?}"), amount(1, 5), |sample, dice| {
        let mut ledger = Ledger::new(Site::at_home(world, layout, &format!("home{sample}")));
        for round in 0..amount(3, 40) {
            let mut sandboxes = vec![ledger.start_sandbox(dice)];
            if dice.one_in(3) {
                sandboxes.push(Lasting::start(&ledger.site));
            }
            println!("round {round}, with {} running", sandboxes.len());
            for _ in 0..=dice.below(3) {
                ledger.race(&mut sandboxes, dice);
            }
            for sandbox in sandboxes {
                // The hardest case is not left to chance.
                let ending = if round == 0 {
                    Ending::KillBoth
                } else {
                    dice.pick(&ENDINGS)
                };
                ledger.end(sandbox, ending, dice);
            }
            ledger.site.check_integrity();
            // The user need not know that a delivery is still to be completed.
            match dice.below(3) {
                0 => ledger.on_host(GC),
                1 => ledger.on_host(&ledger.commit(dice)),
                _ => {}
            }
            ledger.recover_and_check();
        }
    });
}

pub fn a_full_disk(world: &World) {
    let layouts = [
        Layout::Plain,
        Layout::Redacted,
        Layout::Bare,
        Layout::Submodule,
    ];
    for full in ["work", "home"] {
        for_each_seed(&format!("full {full}"), amount(1, 8), |sample, dice| {
            let base = world.root.join(format!("{full}{sample}"));
            let disk = base.join(full).to_str().unwrap().to_owned();
            host(
                world,
                &format!("mkdir -p {disk}; mount -t tmpfs -o {ROOMY} none {disk}"),
            );
            let layout = layouts[(sample - 1) % layouts.len()];
            let site = Site::new(world, layout, base.join("home"), base.join("work"));
            let mut ledger = Ledger::new(site);
            for round in 0..amount(4, 30) {
                println!("round {round} in {layout:?}");
                run_out_of_space(&mut ledger, &disk, dice);
            }
            // git must still work inside after the last round too.
            ledger.start_sandbox(dice).0.finish().ok();
            ledger.recover_and_check();
        });
    }
}

const ROOMY: &str = "nr_blocks=16384,nr_inodes=100000";

fn run_out_of_space(ledger: &mut Ledger, disk: &str, dice: &mut Dice) {
    let settings = |ledger: &Ledger| host(&ledger.site.world, "git config --local --list");
    let free = |ledger: &Ledger| {
        host(
            &ledger.site.world,
            &format!("mount -o remount,{ROOMY} {disk}"),
        )
    };
    let before = settings(ledger);
    // A new remote makes the host's configuration part of the delivery.
    let work = format!(
        "git remote add remote$step $top/origin.git || :; {}",
        ledger.series(dice)
    );
    if dice.one_in(4) {
        fill(&ledger.site.world, disk, dice);
        let script = ledger.script("in a new sandbox", &work);
        ledger.record(&ledger.site.in_new_sandbox(&script));
    } else {
        let mut sandbox = ledger.start_sandbox(dice);
        sandbox.send(&ledger.script("inside", &work));
        dice.pause();
        fill(&ledger.site.world, disk, dice);
        // Nothing more is sent or awaited, since a full disk may end the run.
        dice.pause();
        if dice.one_in(4) {
            println!("    space is freed during the run");
            free(ledger);
        }
        ledger.record(&sandbox.0.finish());
    }
    free(ledger);
    ledger.site.check_integrity();
    ledger.recover_and_check();
    let after = settings(ledger);
    let is_kept = |line| after.lines().any(|kept| kept == line);
    assert!(
        before.lines().all(is_kept),
        "before:\n{before}\nafter:\n{after}"
    );
}

/// Leaves room for a few blocks or inodes, so that a delivery stops at one write or another.
fn fill(world: &World, disk: &str, dice: &mut Dice) {
    let (option, used) = dice.pick(&[("nr_blocks", "%b - %f"), ("nr_inodes", "%c - %d")]);
    let room = dice.pick(&[0, 0, 1, 2, 3, 5, 8, 13]);
    println!("    {option} is {room} above use");
    let script =
        format!("mount -o remount,{option}=$(($(stat -fc '{used}' {disk}) + {room})) {disk}");
    // It is refused if more has been written since the measurement.
    eventually("the disk is full", || world.host(&script).status == 0);
}

/// A project, and the commits that git has reported in it.
struct Ledger {
    site: Site,
    steps: usize,
    commits: Vec<String>,
}

impl Ledger {
    fn new(site: Site) -> Self {
        Self {
            site,
            steps: 0,
            commits: Vec::new(),
        }
    }

    /// A command that commits a new file. git itself prints the id: HEAD may have moved by the time
    /// that another command reads it.
    fn commit(&self, dice: &mut Dice) -> String {
        let (directory, extension) = match self.site.layout {
            Layout::Submodule if dice.one_in(2) => ("library", "txt"),
            Layout::Lfs => ("src", "bin"),
            _ => ("src", "txt"),
        };
        // What is amended lives on in the reflog alone.
        let amend = if dice.one_in(4) { " --amend" } else { "" };
        format!(
            "cd {directory}; file=$step-$turn.{extension}; echo $file >$file; git add $file; git -c core.abbrev=no commit{amend} -m $file"
        )
    }

    /// Commits enough for a mishap to fall among them.
    fn series(&self, dice: &mut Dice) -> String {
        format!("for turn in 1 2 3 4 5 6; do ({}); done", self.commit(dice))
    }

    fn script(&mut self, place: &str, command: &str) -> String {
        self.steps += 1;
        println!("{:3} {place}: {command}", self.steps);
        self.site.step(self.steps, command)
    }

    /// Notes the ids in lines such as `[main ID] SUBJECT`.
    fn record(&mut self, ran: &Ran) {
        let summaries = ran.stdout.lines().filter(|line| line.starts_with('['));
        for id in summaries.filter_map(|line| line.split_once(']')?.0.rsplit(' ').next()) {
            println!("    made {id}");
            self.commits.push(id.to_owned());
        }
        for message in ran.stderr.lines() {
            println!("    {message}");
        }
    }

    /// It may fail, since it can meet the lock of a delivery or one that a kill has left.
    fn on_host(&mut self, command: &str) {
        let script = self.script("on the host", command);
        self.record(&self.site.world.host(&script));
    }

    /// Its first commit races with nothing, so it must work whatever happened to the run before.
    fn start_sandbox(&mut self, dice: &mut Dice) -> Lasting {
        let mut sandbox = Lasting::start(&self.site);
        let ran = sandbox.run(&self.script("inside", &self.commit(dice)));
        let known = self.commits.len();
        self.record(&ran);
        assert_eq!((ran.status, self.commits.len()), (0, known + 1), "{ran:#?}");
        sandbox
    }

    /// Collects garbage on one side, or moves the same branch everywhere at once.
    fn race(&mut self, sandboxes: &mut [Lasting], dice: &mut Dice) {
        match dice.below(4) {
            0 => self.on_host(GC),
            1 => {
                let ran = sandboxes[0].run(&self.script("inside", GC));
                self.record(&ran);
            }
            _ => {
                for sandbox in sandboxes.iter_mut() {
                    sandbox.send(&self.script("inside", &self.commit(dice)));
                }
                if !dice.one_in(3) {
                    self.on_host(&self.commit(dice));
                }
                for sandbox in sandboxes {
                    self.record(&sandbox.result());
                }
            }
        }
    }

    /// Ends the run during or after a series of commits.
    fn end(&mut self, mut sandbox: Lasting, ending: Ending, dice: &mut Dice) {
        let (launcher, watcher) = (sandbox.0.pid(), watcher(&self.site.world, &sandbox.0));
        sandbox.send(&self.script("inside", &self.series(dice)));
        dice.pause();
        println!("    {ending:?}");
        let signals: &[_] = match ending {
            Ending::Exit => &[],
            Ending::KillLauncher => &[(launcher, Signal::KILL)],
            Ending::KillWatcher => &[(watcher, Signal::KILL)],
            // Stopped first, so that neither can act on the other's death, as in a power cut.
            Ending::KillBoth => &[
                (launcher, Signal::STOP),
                (watcher, Signal::KILL),
                (launcher, Signal::KILL),
            ],
        };
        for &(process, signal) in signals {
            kill_process(process, signal).unwrap();
        }
        let ran = sandbox.0.finish();
        self.record(&ran);
        assert!(ending != Ending::Exit || ran.status == 0, "{ran:#?}");
    }

    fn recover_and_check(&mut self) {
        println!("    orka-run -- true");
        let ran = self.site.world.orka_run(&["--", "true"]).run();
        self.record(&ran);
        ran.ok();
        self.site.check_integrity();
        let reachable = self.site.in_each_repository("git rev-list --all --reflog");
        let is_lost = |id: &&String| !reachable.lines().any(|line| line == *id);
        let lost: Vec<_> = self.commits.iter().filter(is_lost).collect();
        assert!(lost.is_empty(), "the host has lost {lost:#?}");
        let find_locks = format!("find {}/project -name '*.lock'", self.site.top);
        assert_eq!(host(&self.site.world, &find_locks), "", "locks are left");
    }
}
