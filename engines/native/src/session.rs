//! A job that is ready to run, and running it.

use std::sync::Arc;

use orka_host::{Outcome, host_path};
use orka_policy::etc::EtcCopy;
use orka_policy::{Caller, Job, Run, View};
use orka_runtime::sandbox::{Operation, Pause};
use orka_runtime::{Child, Enforcement, Plan, Sandbox, Step};

use crate::control::{Control, Identity, Listing};
use crate::creations::news::Link;
use crate::creations::{Creations, Use};
use crate::egress::Egress;
use crate::explain::findings::Findings;
use crate::explain::hidden::Search;
use crate::explain::locate::Locator;
use crate::explain::opened::{self, OpenedShadow};
use crate::explain::report::Report;
use crate::lent_trees::LentTrees;
use crate::logins::{self, GitService};
use crate::scratch::{self, OnDisk};
use crate::secrets::{self, Secrets};
use crate::watch::{self, Watcher, WatcherConfig};
use crate::{Error, describe, image, lower, network};

const ONLY_BY_PROXY: &str =
    "on this machine, only programs that use http_proxy have a network; see orka-run doctor";

/// A planned job. Nothing has been written to the host until [`Session::run`].
#[derive(Debug)]
pub struct Session {
    job: Job,
    view: View,
    plan: Plan,
    egress: Option<Egress>,
    secrets: Option<Secrets>,
    git: Option<GitService>,
    identity: Identity,
    creations: Creations,
    on_disk: OnDisk,
    /// Kept only for `--explain` and `--report`.
    caller: Option<Box<Caller>>,
    notify: fn(&str),
}

impl Session {
    /// Plans `job`. What the user should know, now or during the run, goes to [`Caller::notify`].
    pub fn new(job: Job, caller: &Caller) -> Result<Self, Error> {
        Self::customized(job, caller, |_, _, _| Ok(()))
    }

    /// As [`Session::new`], but `customize` may change the sandbox before it is checked.
    pub fn customized<E: From<Error>>(
        mut job: Job,
        caller: &Caller,
        customize: impl FnOnce(&Job, &View, &mut Sandbox) -> Result<(), E>,
    ) -> Result<Self, E> {
        secrets::resolve(&mut job, caller).map_err(Error::from)?;
        let (mut view, git, (mut sandbox, egress, secrets)) = host_path::remembering(|| {
            let mut view = orka_policy::plan(&job, caller)?;
            let git = logins::plan(&mut job, caller, &mut view)?;
            lower::lower(&job, caller, &mut view, git.as_ref()).map(|lowered| (view, git, lowered))
        })?;
        customize(&job, &view, &mut sandbox)?;
        let on_disk;
        if let Some(root) = &job.root {
            (view.scratch, on_disk) = scratch::plan_for_image(&sandbox.filesystem, root);
        } else {
            let home = host_path::resolve_as_far_as_it_exists(&caller.home).map_err(Error::from)?;
            (view.scratch, on_disk) = scratch::plan(
                &sandbox.filesystem,
                &[&home.real, &caller.current_directory],
            );
        }
        if git.is_some() || view.etc.as_ref().is_some_and(EtcCopy::needs_check) {
            sandbox.supervision.pauses.push(Pause::Mounted);
        }
        opened::watch(&mut sandbox.filesystem, &view);
        let mut creations = Creations::watch(&job.watched, &mut sandbox);
        creations.record_matches(&view, &mut sandbox);
        if job.reporting.explain {
            creations.record_lookups(&mut sandbox);
        }
        let is_reported = job.reporting.explain || job.reporting.file.is_some();
        Ok(Self {
            identity: Identity::of(&job, caller).map_err(Error::from)?,
            on_disk,
            creations,
            caller: is_reported.then(|| Box::new(caller.clone())),
            plan: Plan::new(sandbox).map_err(Error::from)?,
            notify: caller.notify,
            job,
            view,
            egress,
            secrets,
            git,
        })
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    /// How much of Landlock this kernel will enforce.
    pub fn landlock(&self) -> Enforcement {
        self.plan.landlock()
    }

    /// Whether the run has had to reach the network through the HTTP proxy, for want of a kernel feature.
    pub fn has_fallen_back_to_proxy(&self) -> bool {
        self.egress
            .as_ref()
            .is_some_and(|egress| !egress.captures())
    }

    /// The mounts, the shadowed paths and the layers, in words or as JSON. No variable's value is shown.
    pub fn describe(&self, as_json: bool) -> String {
        let for_git = self
            .git
            .as_ref()
            .map(GitService::describe)
            .unwrap_or_default();
        describe::describe(&self.job, &self.view, &self.plan, &for_git, as_json)
    }

    /// Says what the sandbox would have at a path. It is right only before [`Session::run`].
    pub(crate) fn locator(&self) -> Locator<'_> {
        Locator::new(&self.job, &self.view, &self.plan.sandbox().filesystem)
    }

    /// Runs the job to its end, on this process's standard streams. Call it once.
    ///
    /// If the command fails, [`Caller::notify`] hears what was in its way.
    pub fn run(&mut self) -> Result<Outcome, Error> {
        let report = self.job.reporting.file.as_ref().zip(self.caller.as_ref());
        let report = report
            .map(|(path, caller)| Report::begin(path, caller))
            .transpose()?;
        // The run changes the operations, when it moves directories to disk.
        let planned = self
            .job
            .reporting
            .explain
            .then(|| self.plan.sandbox().filesystem.clone());
        let mut findings = Findings::default();
        let result = self.run_and_deliver(&mut findings);
        let result = result.map_err(|error| image::reworded(error, &self.job));

        // After any other error the command has not run, or the error matters more.
        let planned = planned.filter(|_| {
            result
                .as_ref()
                .err()
                .is_none_or(|error| error.status() != 125)
        });
        if let (Some(planned), Some(caller)) = (&planned, &self.caller) {
            self.find_hidden(planned, caller, result.is_err(), &mut findings);
        }
        self.tell(
            &findings,
            !matches!(result, Ok(Outcome::Exited(0))),
            planned.is_some(),
        );
        let Some(report) = report else { return result };
        let ended = result
            .as_ref()
            .copied()
            .map_err(|error| (error.status(), error.to_string()));
        match (report.finish(&self.job, ended, &findings), result) {
            (Err(unwritten), Err(error)) => {
                (self.notify)(&unwritten.to_string());
                Err(error)
            }
            (written, result) => written.and(result),
        }
    }

    fn find_hidden(
        &self,
        planned: &[Operation],
        caller: &Caller,
        is_unstarted: bool,
        findings: &mut Findings,
    ) {
        let Some(lookups) = self.creations.lookups() else {
            return;
        };
        // The supervisor may not read the first `execve`, which is made from the memory of init.
        let process = &self.plan.sandbox().process;
        let workdir = process.workdir.candidates.first().filter(|_| is_unstarted);
        let program = workdir.map(|workdir| workdir.join(&process.program));
        let paths = lookups
            .paths
            .iter()
            .chain(program.iter().map(|program| (program, &Use::Open)));
        let home = caller
            .home
            .canonicalize()
            .unwrap_or_else(|_| caller.home.clone());
        let search = Search {
            locator: Locator::new(&self.job, &self.view, planned),
            caller,
            home: &home,
        };
        let hidden = findings
            .hidden
            .insert(search.run(paths, &mut findings.shadows));
        hidden.is_truncated |= lookups.is_truncated;
    }

    fn tell(&self, findings: &Findings, has_failed: bool, explains: bool) {
        let workdir = self.plan.sandbox().process.workdir.candidates.first();
        let obstacles = workdir
            .filter(|_| has_failed || explains)
            .map(|workdir| findings.shadows_line(&self.job, workdir));
        (findings.memory_line(&self.job).into_iter())
            .chain(obstacles.flatten())
            .chain(findings.network_lines(&self.job))
            .chain((has_failed && self.has_fallen_back_to_proxy()).then(|| ONLY_BY_PROXY.into()))
            .chain(explains.then(|| findings.explanation(&self.job)))
            .chain(watch::rotation_advice(&findings.exposed))
            .for_each(|line| (self.notify)(&line));
    }

    fn run_and_deliver(&mut self, findings: &mut Findings) -> Result<Outcome, Error> {
        let secrets = self.secrets.as_ref();
        let _broker = secrets
            .map(|secrets| secrets.start(&mut self.plan))
            .transpose()?;
        let run = Run::begin(&self.view)?;
        if let directories @ [_, ..] = run.scratch_directories() {
            self.plan
                .edit_filesystem(|operations| self.on_disk.apply(operations, directories));
        }
        let killed = Outcome::Exited(128 + libc::SIGKILL as u8);
        let lent = LentTrees::of(&self.job, self.plan.sandbox());
        let mut watcher = None;
        let mut ran = self.launch(&run, &mut watcher, findings);
        // To ask the kernel first would slow every launch. After this failure the command has not run.
        if let (Err(Error::Launch(failure)), Some(egress)) = (&ran, &mut self.egress)
            && failure.step == Step::Capture
            && ![libc::ENOMEM, libc::ENOBUFS, libc::EMFILE, libc::ENFILE].contains(&failure.errno)
        {
            let mut sandbox = self.plan.sandbox().clone();
            network::fall_back_to_proxy(&mut sandbox, &self.job, egress);
            self.creations.forget();
            ran = match Plan::new(sandbox) {
                Ok(plan) => {
                    self.plan = plan;
                    self.launch(&run, &mut watcher, findings)
                }
                Err(failure) => Err(failure.into()),
            };
        }
        lent.into_iter()
            .for_each(|lent| lent.take_back(self.notify));
        let was_killed = ran.as_ref().is_ok_and(|outcome| *outcome == killed);
        // The watcher is still there, to do this in our place should we be killed.
        let finished = run.finish(ran, &|path| self.creations.made(path));
        findings.lost_writes = run.lost_writes().to_vec();
        if let Some(Err(lost)) = watcher.filter(|_| was_killed).map(Watcher::finish) {
            finished
                .err()
                .inspect(|error| (self.notify)(&error.to_string()));
            return Err(lost.into());
        }
        finished
    }

    fn launch(
        &self,
        run: &Run<'_>,
        watcher: &mut Option<Watcher>,
        findings: &mut Findings,
    ) -> Result<Outcome, Error> {
        let ports = self.egress.as_ref().map(Egress::bind).transpose()?;
        let mut child = self.plan.spawn()?;

        if self
            .plan
            .sandbox()
            .supervision
            .pauses
            .contains(&Pause::Mounted)
        {
            // Meanwhile the child builds the root, which takes longer.
            run.check_etc()?;
            child.reach(Pause::Mounted)?;
            child.resume()?;
        }
        let _serving_git = self.git.as_ref().map(GitService::start).transpose()?;
        let (mut egress, mut received, mut _control) = (None, None, None);
        let listing = |child: &Child<'_>| {
            let listing = Listing::new(&self.identity, &self.job, &self.view);
            child
                .entrance()
                .map(|entrance| listing.entered_by(entrance))
        };
        let mut idle = None;
        if let Some(ports) = ports {
            let mut handles = child.handles()?.into_iter();
            idle = Some(ports.receive(&mut handles)?);
            received = Some(handles.collect());
            self.secrets.iter().try_for_each(Secrets::send_values)?;
        }
        let link = Arc::<Link>::default();
        let sockets = Vec::from_iter(idle.iter().flat_map(|idle| idle.sockets()));
        let supervising =
            (self.creations).supervise_and_tell(&mut child, link.clone(), &sockets)?;
        if !child.ends_at_once_and_leaves_idle(&sockets)? {
            if let Some(idle) = idle {
                let idle = idle.listed_as(listing(&child)?);
                egress = Some(idle.start(self.notify, self.creations.listen_calls.clone())?);
            } else {
                _control = Some(Control::serve_in_background(listing(&child)?)?);
            }
        }
        *watcher = Watcher::start(
            &mut child,
            received,
            WatcherConfig {
                view: &self.view,
                run,
                link: &link,
            },
        )?;
        // A sandbox that has ended at once has no watcher, and needs no thread either.
        let ended = match watcher {
            None => child.wait_and_observe(),
            Some(_) => run.keep_in_step(|| child.wait_and_observe())?,
        };
        supervising
            .into_iter()
            .try_for_each(|mut supervising| supervising.finish())?;
        let (outcome, observed) = ended?;
        findings.exposed = watcher.iter().flat_map(Watcher::exposed_files).collect();
        let operations = &self.plan.sandbox().filesystem;
        let opened = observed
            .opened
            .iter()
            .filter_map(|&index| operations.get(index));
        findings
            .shadows
            .extend(opened.filter_map(|operation| OpenedShadow::of(operation, &self.view)));
        findings.observed = observed;
        if let Some(egress) = egress {
            findings.network = egress.finish(outcome != Outcome::TimedOut);
        }
        Ok(outcome)
    }
}
