//! What a sandbox's record says about it. It holds no argument and no variable, which may be secret.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use orka_host::{Printable, os_path, user_file};
use orka_policy::view::shares::{place_of, project_of};
use orka_policy::{Caller, Job, Network, View};
use orka_runtime::Entrance;
use serde::{Deserialize, Serialize};

/// The first line of a record. A sandbox that was given the state directory may have written it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    pub id: String,
    /// Without its arguments.
    pub program: String,
    /// In milliseconds since 1970, as in an [`Entry`](super::Entry).
    pub time: u64,
    /// The launcher's.
    pub pid: u32,
    /// The directory from which the sandbox is found.
    #[serde(with = "os_path")]
    pub project: PathBuf,
    pub network: NetworkKind,
    /// Set if a container engine runs it. Its launcher then takes no requests.
    pub container: Option<Container>,
    trees: Vec<Tree>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NetworkKind {
    #[default]
    Internet,
    AllowList,
    Host,
    None,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Container {
    /// As for `--engine`.
    pub engine: String,
    pub name: String,
}

/// A host path that the sandbox shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Tree {
    #[serde(with = "os_path")]
    host: PathBuf,
    #[serde(with = "os_path")]
    dest: PathBuf,
}

impl Header {
    /// Whether its launcher carries its connections, and so logs them and can allow more.
    pub fn has_log(&self) -> bool {
        self.container.is_none()
            && matches!(self.network, NetworkKind::Internet | NetworkKind::AllowList)
    }

    /// Where the host's real `path` shows in the sandbox, if it does.
    pub fn place_of(&self, path: &Path) -> Option<PathBuf> {
        let trees = self.trees.iter();
        place_of(path, trees.map(|tree| (&*tree.host, &*tree.dest)))
    }
}

/// Where a job's record will be.
#[derive(Clone, Debug)]
pub struct Identity {
    state_directory: PathBuf,
    project: PathBuf,
}

impl Identity {
    pub fn of(job: &Job, caller: &Caller) -> Result<Self, orka_policy::Error> {
        Ok(Self {
            state_directory: caller.state_directory(),
            project: match &job.started_in {
                Some(directory) => directory.clone(),
                None => project_of(job, caller)?.to_owned(),
            },
        })
    }
}

/// All that it takes to list a sandbox, under a new id.
#[derive(Debug)]
pub struct Listing {
    pub(super) state_directory: PathBuf,
    pub(super) header: Header,
    pub(super) entrance: Option<Entrance>,
}

impl Listing {
    pub fn new(identity: &Identity, job: &Job, view: &View) -> Self {
        let trees = view.trees.iter().map(|tree| Tree {
            host: tree.host.real.clone(),
            dest: tree.dest.clone(),
        });
        let program = job.command.first().map(|word| Printable(word).to_string());
        let header = Header {
            id: format!("{:08x}", user_file::unique() as u32),
            program: program.unwrap_or_default(),
            time: 0,
            pid: std::process::id(),
            project: identity.project.clone(),
            network: match job.network {
                Network::Usual | Network::Internet(_) => NetworkKind::Internet,
                Network::Allowed(_) => NetworkKind::AllowList,
                Network::Host => NetworkKind::Host,
                Network::None => NetworkKind::None,
            },
            container: None,
            trees: trees.collect(),
        };
        Self {
            state_directory: identity.state_directory.clone(),
            header,
            entrance: None,
        }
    }

    pub(crate) fn entered_by(self, entrance: Option<Entrance>) -> Self {
        Self { entrance, ..self }
    }

    /// For a job that `engine` runs in the container `name`. Its command may be all arguments, so
    /// `program` is the entry point or the image.
    pub fn in_container(mut self, engine: &str, name: &str, program: &OsStr) -> Self {
        let (engine, name) = (engine.to_owned(), name.to_owned());
        self.header.container = Some(Container { engine, name });
        self.header.program = Printable(program).to_string();
        self
    }
}
