//! An agent's home: a directory such as `~/.claude`, where logins and history sit beside hooks that
//! the agent would run on the host.
//!
//! The command gets a private copy, one for each project. A [`Home`] says what crosses from there to
//! the host. Each name in the directory falls under the first of these that fits:
//!
//! | Kind | From the host | To the host |
//! |---|---|---|
//! | [`Home::settings`] | Each key | Logins and choices. Other keys are held, or stay private |
//! | [`Home::history`], [`Home::sessions`] | This project's | Regular files |
//! | [`Home::private`] | Nothing | Nothing |
//! | [`Home::cached`] | Everything | Nothing |
//! | Any other | Everything | Held until the user trusts it |

pub mod built_in;
pub(crate) mod document;

mod pattern;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use orka_host::os_path;
use serde::{Deserialize, Serialize};

pub use document::parse as parse_settings;
pub use pattern::{Glob, Pattern, parts_of};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Home {
    /// A real path.
    #[serde(with = "os_path")]
    pub host: PathBuf,
    /// Where the sandbox shows it.
    #[serde(with = "os_path")]
    pub dest: PathBuf,
    pub settings: Vec<KeyedFile>,
    /// Files that only record what was said and done.
    pub history: Vec<Pattern>,
    /// As `history`, where all projects' files are in one place and each starts by naming its own.
    pub sessions: Vec<Pattern>,
    pub private: Vec<Pattern>,
    pub cached: Vec<Pattern>,
    /// Text that the copy has at the end of the file of that name, and the host does not get.
    pub additions: Vec<(String, String)>,
    /// A private name at which the copy has a symbolic link, and its target.
    pub link: Option<(String, OsString)>,
    /// The file to which a description of the sandbox is added in that way.
    pub instructions: Option<String>,
}

/// A file of JSON, or of TOML if its name says so, whose keys are judged one by one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeyedFile {
    /// Its name in the copy.
    pub name: String,
    /// The host's file as the user knows it, which may be a link or lie outside the directory.
    #[serde(with = "os_path")]
    pub path: PathBuf,
    #[serde(with = "os_path")]
    pub real: PathBuf,
    /// The copy that all sandboxes shared in releases before 0.3, if there is one.
    #[serde(with = "os_path")]
    pub earlier_copy: Option<PathBuf>,
    /// Each crosses whole. Of two changes the later one wins, and a removal stays in the copy.
    pub logins: Vec<Pattern>,
    /// Each crosses whole, unless the host has changed it too.
    pub choices: Vec<Pattern>,
    /// Exceptions to `private`.
    pub held: Vec<Pattern>,
    /// A change stays in the copy, without a word, until the host changes that key.
    pub private: Vec<Pattern>,
    /// A login or a choice is held if a key or a string that is new in it fits one of these.
    pub unless: Vec<Glob>,
}

impl Home {
    /// For each settings file that the host has outside the directory: that path, and the file's
    /// path in the sandbox. An engine may make it a link, for programs that look there.
    pub fn files_outside(&self) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        let outside = self
            .settings
            .iter()
            .filter(|file| !file.path.starts_with(&self.host));
        outside.map(|file| (file.path.clone(), self.dest.join(&file.name)))
    }

    /// Adds `text` to the [additions](Self::additions) for the file `name`.
    pub fn add_to_file(&mut self, name: String, text: &str) {
        match self.additions.iter_mut().find(|(file, _)| *file == name) {
            Some((_, earlier)) => *earlier = format!("{earlier}\n{text}"),
            None => self.additions.push((name, text.to_owned())),
        }
    }

    /// Whether `name` is left out of the files that are copied whole and held.
    pub fn is_handled_apart(&self, name: &Path) -> bool {
        let parts = parts_of(name);
        let mut records = self.history.iter().chain(&self.sessions);
        self.settings
            .iter()
            .any(|file| name.starts_with(&file.name))
            || self.private.iter().any(|pattern| pattern.covers(&parts))
            || records.any(|pattern| pattern.leads_through(&parts[..parts.len().min(1)]))
    }
}
