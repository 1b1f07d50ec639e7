//! Git's files on both sides of a private git directory, with the real git as the judge.

mod host;
mod objects;
mod private;
mod writers;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use orka_policy::git::Account;
use orka_policy::{Progress, Protection, Request, Substitute, Tree};
use orka_runtime::shadow::{self, Shadows};
use orka_runtime::trust::Records;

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
    let (state, records) = (world.path(STATE), Records::new(world.path(STATE)));
    let patterns = shadow::Request {
        global_file: &world.path("~/none"),
        command_line: &[".env".into()],
        records: &records,
        is_dry_run: true,
    };
    let mut shadows = Shadows::find(&[&world.project], patterns).unwrap();
    let request = Request {
        trees: vec![Tree {
            path: world.project.clone(),
            writable: true,
        }],
        project: &world.project,
        is_project_moved: false,
        held: &[],
        watched: &[],
        account: Account {
            home: &world.home,
            config_home: &world.home,
            global_file: None,
            system_file: None,
        },
        state: &state,
        cache: &state.join("cache"),
        records,
        shows_history: false,
        is_dry_run: false,
    };
    let protection = Protection::plan(request, &mut shadows).map_err(|error| error.to_string())?;
    let run = protection
        .begin(&shadows, |notice| {
            NOTICES.lock().unwrap().push(notice.into())
        })
        .map_err(|error| error.to_string())?;
    let git_dir = world.path(".git");
    match protection
        .substitutes
        .iter()
        .find(|one| one.host == git_dir)
    {
        Some(private) => command(private),
        None => assert!(shadows.covering(&git_dir).is_some(), "the host's shows"),
    }
    run.finish(Progress::default(), &|_| false)
        .map_err(|error| error.to_string())?;
    let notices = [&protection.notices[..], &NOTICES.lock().unwrap()].concat();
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
