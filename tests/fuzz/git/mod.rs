//! Git's files on both sides of a private git directory, with the real git as the judge.

mod host;
mod objects;
mod private;
mod writers;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use orka_host::Outcome;
use orka_policy::{Caller, Job, Substitute, plan};

use super::harness::{Verdict, remove};
use crate::support::needs::GIT;
use crate::support::{Case, Ran, Run, World};

pub fn cases() -> Vec<Case> {
    let all = [host::cases(), private::cases(), writers::cases()].concat();
    all.into_iter().map(|case| case.needs(GIT)).collect()
}

/// What `.env` holds, and each credential.
const SECRET: &str = "hunter2";
const STATE: &str = "~/state";

/// Each turns an index into another kind.
const INDEX_KINDS: [&str; 4] = [
    "git update-index --index-version 2",
    "git update-index --index-version 4",
    "git -c index.threads=3 update-index --index-version 4",
    "git update-index --split-index; git update-index --skip-worktree src/file3; git update-index --force-remove src/file5",
];

/// Makes the names of objects the same in every run.
const PRELUDE: &str = "set -e; export GIT_AUTHOR_DATE='@1 +0000' GIT_COMMITTER_DATE='@1 +0000'";

/// Runs `script` in a new repository whose `main` is clean. No ref leads to the commit `$SECRET`,
/// whose parent has a `.env`.
fn repository(world: &World, options: &str, script: &str) -> String {
    let start =
        "rm -rf .git src; git config --global user.name a; git config --global user.email a@b";
    let init = format!("git init -q -b main --template= {options}; echo {SECRET} >.env");
    let commits = "mkdir src; for n in $(seq 12); do echo $n >src/file$n; done
        git add src; git commit -qm one; git add .env; with=$(git commit-tree -p HEAD -m add $(git write-tree))
        SECRET=$(git commit-tree -p $with -m remove HEAD^{tree}); git read-tree HEAD";
    world
        .host(&[PRELUDE, start, &init, commits, script].join("\n"))
        .ok()
}

fn has_reftables(world: &World) -> bool {
    world
        .host("git init -q --ref-format=reftable ~/probe")
        .status
        == 0
}

/// A first launch with `.env` shadowed, in which `command` stands for the sandbox. It counts as
/// refused if it has anything to say.
fn launch(world: &World, command: impl FnOnce(&Substitute)) -> Verdict {
    static NOTICES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    NOTICES.lock().unwrap().clear();
    remove(world, STATE);
    let variable =
        |name: &'static str, path: PathBuf| (OsStr::new(name), &*path.into_os_string().leak());
    let environment = vec![
        variable("HOME", world.home.clone()),
        variable("XDG_STATE_HOME", world.path(STATE)),
        variable("XDG_CACHE_HOME", world.path(STATE).join("cache")),
        variable("GIT_CONFIG_NOSYSTEM", "1".into()),
    ];
    let mut caller = Caller::new(world.project.clone(), environment).unwrap();
    caller.notify = |notice| NOTICES.lock().unwrap().push(notice.into());
    let job = Job {
        shadows: vec![".env".into()],
        ..Job::default()
    };
    let view = plan(&job, &caller).map_err(|error| error.to_string())?;
    let run = orka_policy::Run::begin(&view).map_err(|error| error.to_string())?;
    let git_dir = world.path(".git");
    match view
        .copies
        .substitutes
        .iter()
        .find(|one| one.host == git_dir)
    {
        Some(private) => command(private),
        None => assert!(
            view.shadows.covering(&git_dir).is_some(),
            "the host's shows"
        ),
    }
    run.finish(Ok(Outcome::Exited(0)), &|_| false)
        .map_err(|error: orka_policy::Error| error.to_string())?;
    let notices = NOTICES.lock().unwrap();
    notices.is_empty().then_some(()).ok_or(notices.join("\n"))
}

/// Git on the host.
fn git(world: &World, arguments: &str) -> Ran {
    let mut command = world.command("timeout");
    command.args(["20", "git"]).args(arguments.split(' ')).run()
}

/// A script whose git sees what it would in the sandbox.
fn inside(world: &World, private: &Substitute, script: &str) -> Command {
    let mut command = world.shell(&format!("{PRELUDE}\n{script}"));
    let shown = private.objects.as_ref().unwrap().join("reachable");
    command
        .env("GIT_DIR", &private.copy)
        .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", shown);
    command
}

fn read(world: &World, name: impl AsRef<Path>) -> Vec<u8> {
    fs::read(world.path(name)).unwrap()
}

/// Removes a loose object from the host.
fn discard(world: &World, kind: &str, content: &[u8]) {
    fs::remove_file(world.path(".git").join(objects::loose(kind, content).1)).unwrap();
}

/// By their paths in a directory.
type Files = BTreeMap<PathBuf, Vec<u8>>;

fn files_in(root: &Path) -> Files {
    let (mut found, mut pending) = (Files::new(), vec![root.to_owned()]);
    while let Some(directory) = pending.pop() {
        for entry in directory.read_dir().unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                pending.push(path);
            } else {
                found.insert(
                    path.strip_prefix(root).unwrap().into(),
                    fs::read(&path).unwrap(),
                );
            }
        }
    }
    found
}
