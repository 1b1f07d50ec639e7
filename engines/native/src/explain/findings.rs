//! What was in a command's way, and the lines that tell the user.

use std::path::{Path, PathBuf};

use orka_host::Printable;
use orka_policy::Job;
use orka_policy::shadow::literal_pattern;
use orka_runtime::{Observed, OomKills};

use super::flag::Flag;
use super::hidden::{HiddenPath, HiddenPaths};
use super::opened::OpenedShadow;
use crate::egress::Refusal;

/// How many shadows or hosts one line names.
const MOST_IN_A_LINE: usize = 3;
/// How many lines each list of `--explain` has.
const MOST_LINES: usize = 20;

const NO_LISTENER: &str = "--explain could not record what the command looked for: that needs Linux 5.19, and a seccomp listener, which another supervisor may hold, as under WSL2 or in a nested sandbox; ask about single paths with orka-run why PATH";

#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub(crate) observed: Observed,
    pub(crate) shadows: Vec<OpenedShadow>,
    pub(crate) refusals: Vec<Refusal>,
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

    /// One line for the shadows that were opened, and one for the hosts that were refused.
    pub(crate) fn obstacle_lines(&self, job: &Job, workdir: &Path) -> impl Iterator<Item = String> {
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
        // The proxy has already said what it refused and why, so this line adds only the flags.
        let mut flags = Vec::new();
        for flag in self.refusals.iter().filter_map(flag_for) {
            flags.extend(Some(flag.spelt_for(job)).filter(|flag| !flags.contains(flag)));
        }
        let shadows = some_of(shadows.collect(), most, "; ")
            .map(|list| format!("the command opened what is shadowed, and found it empty: {list}"));
        let hosts =
            some_of(flags, most, " ").map(|list| format!("to allow the refused hosts, add {list}"));
        // Whoever has written a pattern knows how to remove it.
        let built_in = self
            .shadows
            .iter()
            .find(|shadow| shadow.is_built_in)
            .map(|shadow| {
                let relative = shadow.path.strip_prefix(workdir).ok();
                let anchored = relative.map(literal_pattern);
                let flag = Flag::Shadow(format!("!{}", anchored.as_deref().unwrap_or(".env*")));
                format!(
                    "if the command may read that, add {}, or put that pattern in .orkashadow",
                    flag.spelt_for(job)
                )
            });
        shadows.into_iter().chain(built_in).chain(hosts)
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

/// `None` for a name that was refused for its address: the proxy's own message has that flag.
pub(crate) fn flag_for(refusal: &Refusal) -> Option<Flag> {
    (!refusal.is_for_address).then(|| Flag::to_reach(&refusal.target))
}

/// The first `most` of `items`, and how many more there are. `None` if there are none at all.
fn some_of(mut items: Vec<String>, most: usize, separator: &str) -> Option<String> {
    if items.len() > most {
        let more = items.split_off(most).len();
        items.push(format!("(and {more} more)"));
    }
    (!items.is_empty()).then(|| items.join(separator))
}
