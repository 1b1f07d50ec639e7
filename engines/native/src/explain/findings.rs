//! What was in a command's way, and the lines that tell the user.

use std::path::{Path, PathBuf};

use orka_host::Printable;
use orka_policy::Job;
use orka_policy::network::Target;
use orka_policy::shadow::literal_pattern;
use orka_runtime::{Observed, OomKills};

use super::flag::Flag;
use super::hidden::{HiddenPath, HiddenPaths};
use super::opened::OpenedShadow;
use crate::egress::{Reason, Refusal, Summary};

/// How many shadows one line names.
const MOST_IN_A_LINE: usize = 3;
/// How many refusals, and how many failures, the summary of the network shows.
const MOST_NETWORK_LINES: usize = 10;
/// How many lines each list of `--explain` has.
const MOST_LINES: usize = 20;

const NO_LISTENER: &str = "--explain could not record what the command looked for: that needs Linux 5.19, and a seccomp listener, which another supervisor may hold, as under WSL2 or in a nested sandbox; ask about single paths with orka-run why PATH";

#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub(crate) observed: Observed,
    pub(crate) shadows: Vec<OpenedShadow>,
    pub(crate) network: Summary,
    pub(crate) lost_writes: Vec<PathBuf>,
    /// The secrets that were opened while they had no cover.
    pub(crate) exposed: Vec<PathBuf>,
    /// `None` unless the command's lookups were recorded.
    pub(crate) hidden: Option<HiddenPaths>,
}

impl Findings {
    /// A kill for memory is named even if the command succeeded, since it may have lost a child.
    pub(crate) fn memory_line(&self, job: &Job) -> Option<String> {
        let processes = |count| match count {
            1 => "1 process".to_owned(),
            _ => format!("{count} processes"),
        };
        Some(match self.observed.oom_kills? {
            OomKills::InSandbox(count) => {
                let mut line = format!(
                    "out of memory: the kernel killed {} in the sandbox",
                    processes(count)
                );
                if let Some(limit) = job.limits.memory {
                    // A Task's limit usually comes from its manifest.
                    let name = if job.root.is_some() {
                        "memory limit"
                    } else {
                        "--memory"
                    };
                    line += &format!(", whose {name} is {} MiB", limit >> 20);
                }
                line
            }
            OomKills::Nearby(count) => format!(
                "out of memory: the kernel killed {} during the run, which may be why the command failed; dmesg says which",
                processes(count)
            ),
        })
    }

    /// Names the shadows that were opened.
    pub(crate) fn shadows_line(&self, job: &Job, workdir: &Path) -> Option<String> {
        let most = if job.reporting.explain {
            MOST_LINES
        } else {
            MOST_IN_A_LINE
        };
        let shadows = self.shadows.iter().map(|shadow| {
            let relative = shadow
                .path
                .strip_prefix(workdir)
                .ok()
                .filter(|path| *path != "");
            format!(
                "{}, by {}",
                Printable(relative.unwrap_or(&shadow.path)),
                shadow.reason
            )
        });
        let list = some_of(shadows.collect(), most, "; ")?;
        // Whoever has written a pattern knows how to remove it.
        let remedy = self
            .shadows
            .iter()
            .find(|shadow| shadow.is_built_in)
            .map(|shadow| {
                let anchored = shadow.path.strip_prefix(workdir).ok().map(literal_pattern);
                let flag = Flag::Shadow(format!("!{}", anchored.as_deref().unwrap_or(".env*")));
                format!(
                    "; if it may read that, add {}, or put that pattern in .orkashadow",
                    flag.spelt_for(job)
                )
            });
        Some(format!(
            "the command opened what is shadowed, and found it empty: {list}{}",
            remedy.unwrap_or_default()
        ))
    }

    /// Sums up what the network has refused, or could not do, whether the command failed or not.
    pub(crate) fn network_lines(&self, job: &Job) -> Vec<String> {
        let Summary {
            refusals,
            notices,
            is_truncated,
        } = &self.network;
        let refused = refusals
            .iter()
            .map(Refusal::to_string)
            .take(MOST_NETWORK_LINES);
        let mut lines =
            Vec::from_iter(refused.chain(notices.iter().take(MOST_NETWORK_LINES).cloned()));
        if lines.len() < refusals.len() + notices.len() || *is_truncated {
            lines.push("more connections were refused or failed; orka log lists them".into());
        }
        // The lines of the other refusals have their flags in them.
        let unlisted = refusals
            .iter()
            .filter(|refusal| refusal.reason == Reason::NotListed);
        let mut flags = Vec::new();
        for flag in unlisted.filter_map(flag_for) {
            flags.extend(Some(flag.spelt_for(job)).filter(|flag| !flags.contains(flag)));
        }
        let flags = some_of(flags, MOST_NETWORK_LINES, " ");
        lines.extend(flags.map(|list| format!("to allow the refused hosts, add {list}")));
        lines
    }

    /// What `--explain` prints.
    pub(crate) fn explanation(&self, job: &Job) -> String {
        let Some(hidden) = &self.hidden else {
            return NO_LISTENER.into();
        };
        let (on_purpose, others): (Vec<_>, Vec<_>) =
            hidden.paths.iter().partition(|path| path.risk.is_some());
        let line = |hidden: &&HiddenPath| {
            let mut line = match (&hidden.flag, hidden.risk) {
                (Some(flag), _) => flag.spelt_for(job),
                (None, Some(risk)) => format!("{} {risk}", Printable(&hidden.path)),
                (None, None) => format!("{}, for which there is no flag", Printable(&hidden.path)),
            };
            if hidden.count > 1 {
                line += &format!("  # {} paths", hidden.count);
            }
            line
        };
        let mut parts = Vec::new();
        for (title, paths) in [
            (
                "the command looked for these, which the sandbox hides; add the flags for those that it needs:",
                others,
            ),
            (
                "the command looked for these, which are hidden on purpose; see orka-run why PATH:",
                on_purpose,
            ),
        ] {
            let list = some_of(paths.iter().map(line).collect(), MOST_LINES, "\n  ");
            parts.extend(list.map(|list| format!("{title}\n  {list}")));
        }
        if hidden.is_truncated {
            parts.push("the command looked for too many paths, so some were not examined".into());
        } else if parts.is_empty() {
            let other = if self.shadows.is_empty() {
                ""
            } else {
                " other"
            };
            parts.push(format!(
                "the command looked for no{other} path that the sandbox hides"
            ));
        }
        parts.join(&format!("\n{}: ", orka_host::program_name()))
    }
}

/// `None` if it takes more than a flag for this destination: the refusal's own words say what.
pub(crate) fn flag_for(refusal: &Refusal) -> Option<Flag> {
    // A lookup does not tell the port, which is most often the web's.
    let (host, port) = (refusal.host.clone(), refusal.port.unwrap_or(443));
    match refusal.reason {
        Reason::NotListed => Some(Flag::to_reach(&Target { host, port })),
        Reason::HostItself => Some(Flag::AllowPort(port)),
        Reason::PrivateAddress(_) | Reason::Metadata | Reason::Udp => None,
    }
}

/// The first `most` of `items`, and how many more there are. `None` if there are none at all.
fn some_of(mut items: Vec<String>, most: usize, separator: &str) -> Option<String> {
    if items.len() > most {
        let more = items.split_off(most).len();
        items.push(format!("(and {more} more)"));
    }
    (!items.is_empty()).then(|| items.join(separator))
}
