//! `orka-run why`: whether a job would see a path or reach a host, by which rule, and what changes that.
//!
//! A flag for a path is suggested only after the job has been planned again with it, and the new plan
//! has the effect that we promise. Patterns and mounts interact in too many ways to predict that.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use orka_host::Printable;
use orka_host::host_path::{self, below, join};
use orka_policy::network::{Host, Target, parse_authority};
use orka_policy::shadow::Reason;
use orka_policy::{Caller, Job, Network, View};

use crate::explain::credentials::risk_of;
use crate::explain::flag::Flag;
use crate::explain::locate::{Content, Locator, Purpose, Writes};
use crate::explain::rule::{self, Likeness};
use crate::{Error, Session, egress};

/// The answer for each of `subjects`, which are paths, hosts or URLs. It writes nothing.
pub fn why(job: &Job, caller: &Caller, subjects: &[impl AsRef<OsStr>]) -> Result<String, Error> {
    let session = Session::new(job.clone(), caller)?;
    let mut quiet = caller.clone();
    quiet.notify = |_| {};
    let asked = Question {
        job,
        view: session.view(),
        locator: session.locator(),
        caller: &quiet,
        home: host_path::resolve_as_far_as_it_exists(&caller.home)?.real,
    };
    let answers = subjects.iter().map(|subject| {
        let path = caller.current_directory.join(subject.as_ref());
        let lines = match as_host(subject.as_ref()).filter(|_| path.symlink_metadata().is_err()) {
            Some((host, port)) => about_host(job, host, port),
            None => asked.about_path(&path.components().collect::<PathBuf>()),
        };
        lines.join("\n  ") + "\n"
    });
    Ok(answers.collect())
}

/// The host in a URL, or in a word that looks more like a host than like a file.
fn as_host(subject: &OsStr) -> Option<(Host, Option<u16>)> {
    let text = subject.to_str()?;
    let Some((scheme, rest)) = text.split_once("://") else {
        let is_likely = text.contains(['.', ':']) || text == "localhost";
        return parse_authority(text).ok().filter(|_| is_likely);
    };
    let authority = rest.split(['/', '?', '#']).next()?.rsplit('@').next()?;
    let (host, port) = parse_authority(authority).ok()?;
    Some((host, port.or((scheme == "http").then_some(80))))
}

fn about_host(job: &Job, host: Host, port: Option<u16>) -> Vec<String> {
    let target = Target {
        host,
        port: port.unwrap_or(443),
    };
    let is_loopback = target.host.is_localhost();
    let allowed = match &job.network {
        Network::Host => {
            return vec![
                format!("{target} is reachable: the sandbox shares the host's network"),
                "to cut it off, add --net none, or --allow-host for each host that is needed"
                    .into(),
            ];
        }
        other => other.allowed(),
    };
    if is_loopback && allowed.is_some_and(|allowed| allowed.host_ports.contains(&target.port)) {
        return vec![format!(
            "{target} is reachable: --allow-port {} leads to the host's",
            target.port
        )];
    }
    if job.network.reaches_internet() && !is_loopback {
        let allowed_ports = allowed.map_or(&[][..], |allowed| &allowed.host_ports);
        return match egress::refusal_by_default(&target, allowed_ports, &[]) {
            Some(refusal) => vec![format!(
                "{target} is not reachable: {}",
                refusal.explanation()
            )],
            None => vec![
                format!(
                    "{target} is reachable: the sandbox reaches any machine but the host itself and the metadata services"
                ),
                "to cut it off, add --net none, or --allow-host for each host that is needed"
                    .into(),
            ],
        };
    }
    let rules = allowed.map_or(&[][..], |allowed| &allowed.hosts);
    let is_name = matches!(target.host, Host::Name(_));
    let why_not = match rules.iter().find(|rule| rule.allows(&target)) {
        Some(rule) => {
            let mut lines = vec![format!(
                "{target} is reachable: --allow-host {rule} covers it"
            )];
            lines.extend(is_name.then(|| {
                "if it resolves to a local or private address, that needs an --allow-host too"
                    .into()
            }));
            return lines;
        }
        None if is_loopback => "the sandbox has a loopback of its own",
        None if allowed.is_none() => "with --net none the sandbox has no network",
        None => "the sandbox has a private network, and no --allow-host covers it",
    };
    vec![
        format!("{target} is not reachable: {why_not}"),
        format!(
            "to reach it, add {}",
            Flag::to_reach(&target).spelt_for(job)
        ),
    ]
}

struct Question<'a> {
    job: &'a Job,
    view: &'a View,
    locator: Locator<'a>,
    /// It tells the user nothing, since the first plan has said it all.
    caller: &'a Caller,
    home: PathBuf,
}

impl Question<'_> {
    fn about_path(&self, asked: &Path) -> Vec<String> {
        let (path, content) = self.locator.follow(asked);
        let rule = rule::in_words(&path, &content, &self.home);
        let mut lines = vec![match path == asked {
            true => format!("{} is {rule}", Printable(&path)),
            false => format!(
                "{} leads to {}, which is {rule}",
                Printable(asked),
                Printable(&path)
            ),
        }];
        let on_host = match &content {
            Content::Host { path, .. } => path,
            Content::Shadow(Some((hidden, _))) => *hidden,
            Content::Kernel(_) | Content::PrivateCopy(_) => return lines,
            _ => &path,
        };
        if let Err(error) = on_host.metadata() {
            lines.push(format!("on the host: {}", orka_host::describe(&error)));
            return lines;
        }
        for tree in self
            .view
            .trees
            .iter()
            .filter(|tree| tree.dest != tree.host.real)
        {
            let elsewhere =
                below(&path, &tree.host.real).map(|relative| join(&tree.dest, relative));
            lines.extend(elsewhere.map(|dest| format!("it is shared at {}", Printable(dest))));
        }
        if matches!(content, Content::Absent | Content::Private(_)) && self.locator.makes(&path) {
            lines.push(
                "the directory exists in the sandbox, with only what is mounted or made in it"
                    .into(),
            );
        }
        lines.extend(self.advice(&path, &content));
        lines
    }

    fn advice(&self, path: &Path, content: &Content<'_>) -> Option<String> {
        let share = |writable| Flag::to_show(path, writable, &self.locator, self.caller);
        let shows: fn(&Content<'_>) -> bool = |content| matches!(content, Content::Host { .. });
        let (goal, flags, is_reached) = match content {
            Content::Host {
                purpose: Purpose::Device | Purpose::Internal,
                ..
            }
            | Content::Host {
                writes: Writes::Guarded | Writes::Discarded,
                ..
            }
            | Content::EtcDirectory => return None,
            Content::File(ours) if Likeness::of(ours, path) == Likeness::Same => return None,
            Content::Host {
                path: host,
                writes: Writes::Kept,
                ..
            } => {
                let flag = self.pattern_for(host, "");
                return self.first_that_works("hide it", flag, path, |content| {
                    matches!(content, Content::Shadow(_))
                });
            }
            Content::Host { path: host, .. } => {
                let dest = (host != path).then(|| path.to_owned());
                let flag = Flag::Share(orka_policy::Share {
                    host: host.clone(),
                    dest,
                    writable: true,
                });
                let is_writable: fn(&Content<'_>) -> bool = |content| {
                    matches!(
                        content,
                        Content::Host {
                            writes: Writes::Kept,
                            ..
                        }
                    )
                };
                ("write to it", vec![flag], is_writable)
            }
            Content::Shadow(Some((top, hidden))) => {
                let matched = match &hidden.reason {
                    Reason::Alias(original) | Reason::Copy(original) => original,
                    _ => *top,
                };
                let goal = if top.is_dir() {
                    "show the whole directory"
                } else {
                    "show it"
                };
                (
                    goal,
                    Vec::from_iter(
                        self.pattern_for(matched, "!")
                            .into_iter()
                            .chain(share(false)),
                    ),
                    shows,
                )
            }
            _ => ("show the host's", Vec::from_iter(share(false)), shows),
        };
        let advice = self.first_that_works(goal, flags, path, is_reached);
        Some(match (advice, risk_of(path).filter(|_| !shows(content))) {
            (Some(advice), Some(risk)) => format!(
                "that is on purpose, since it {risk}, so be sure that you trust the command\n  {advice}"
            ),
            (Some(advice), None) => advice,
            (None, _) => format!("there is no single flag to {goal}"),
        })
    }

    /// A `--shadow` pattern that matches only the host's `path`, with `prefix` before it.
    fn pattern_for(&self, path: &Path, prefix: &str) -> Option<Flag> {
        let in_trees = self
            .view
            .trees
            .iter()
            .filter_map(|tree| below(path, &tree.host.real));
        let relative = in_trees
            .filter(|relative| *relative != "")
            .min_by_key(|relative| relative.as_os_str().len())?;
        let mut pattern = format!("{prefix}/");
        for character in relative.to_str()?.chars() {
            pattern.extend(r"\*?[] ".contains(character).then_some('\\'));
            pattern.push(character);
        }
        Some(Flag::Shadow(pattern))
    }

    fn first_that_works(
        &self,
        goal: &str,
        flags: impl IntoIterator<Item = Flag>,
        path: &Path,
        is_reached: fn(&Content<'_>) -> bool,
    ) -> Option<String> {
        let works = |flag: &Flag| {
            let mut job = self.job.clone();
            match flag.clone() {
                Flag::Share(share) => job.shares.push(share),
                Flag::Device(device) => job.devices.push(device),
                Flag::Shadow(pattern) => job.shadows.push(pattern),
                Flag::AllowHost(_) | Flag::AllowPort(_) => return false,
            }
            Session::new(job, self.caller)
                .is_ok_and(|session| is_reached(&session.locator().follow(path).1))
        };
        let flag = flags.into_iter().find(works)?;
        Some(format!("to {goal}, add {}", flag.spelt_for(self.job)))
    }
}
