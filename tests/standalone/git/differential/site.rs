//! A project with its origin, and the places where a script can run in it.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use super::super::{SECRET, host};
use super::layouts::{GLOBAL_CONFIG, Layout};
use crate::support::{Ran, Run, Running, World};

/// Not a constant, because `git gc` drops reflog entries by their age.
static START: LazyLock<u64> = LazyLock::new(|| UNIX_EPOCH.elapsed().unwrap().as_secs());

pub struct Site {
    pub world: World,
    pub layout: Layout,
    /// Holds the project and its origins.
    pub top: String,
}

impl Site {
    pub fn new(outer: &World, layout: Layout, home: PathBuf, top: PathBuf) -> Self {
        let builder = outer.at(home.clone(), top.clone());
        builder.write("~/.gitconfig", GLOBAL_CONFIG);
        let top_text = top.to_str().unwrap().to_owned();
        let (variables, script) = (variables(&top_text, 0), layout.script());
        host(&builder, &format!("{variables}; secret={SECRET}\n{script}"));
        Self {
            world: outer.at(home, top.join(layout.project())),
            layout,
            top: top_text,
        }
    }

    /// With the project in a new home.
    pub fn at_home(outer: &World, layout: Layout, name: &str) -> Self {
        let home = outer.root.join(name);
        Self::new(outer, layout, home.clone(), home)
    }

    /// A script that runs `command` as the step of that number, with the same result at any site.
    pub fn step(&self, number: usize, command: &str) -> String {
        let (variables, checkout) = (variables(&self.top, number), self.layout.checkout());
        format!("set -e; {variables}; cd {checkout}; {command}")
    }

    pub fn in_new_sandbox(&self, script: &str) -> Ran {
        self.sandboxed(script).run()
    }

    fn sandboxed(&self, script: &str) -> std::process::Command {
        let origins = self.layout.origins().iter();
        let paths: Vec<_> = origins.map(|name| format!("{}/{name}", self.top)).collect();
        let options: Vec<_> = paths.iter().flat_map(|path| ["--rw", path]).collect();
        self.world.sandboxed(&options, script)
    }

    /// Runs `script` on the host in each repository and worktree of the project.
    #[track_caller]
    pub fn in_each_repository(&self, script: &str) -> String {
        let each = format!(
            "for dot_git in $(find . -name .git -prune); do (cd ${{dot_git%.git}}; {script}); done"
        );
        host(&self.world, &each)
    }

    /// Only while nothing is being delivered: git reports an object that arrives meanwhile as missing.
    #[track_caller]
    pub fn check_integrity(&self) {
        let report = self.in_each_repository("git fsck --no-dangling 2>&1");
        // A bare repository's HEAD may name a branch that a step has deleted.
        let is_clean = report.lines().all(|line| line.starts_with("notice:"));
        assert!(is_clean, "git fsck on the host:\n{report}");
    }
}

/// Fixed dates make commit ids equal between sites. So does the editor, which takes the origin's path
/// out of the message of a pull.
fn variables(top: &str, step: usize) -> String {
    let date = format!("'{} +0000'", *START + step as u64);
    format!(
        r#"top={top} step={step}; export GIT_AUTHOR_DATE={date} GIT_COMMITTER_DATE={date} GIT_EDITOR="sed -i 's| of .*||'""#
    )
}

/// A sandbox that lasts, with a shell that runs the scripts that it is sent.
pub struct Lasting(pub Running);

const STATUS: &str = "the script ended with ";

impl Lasting {
    pub fn start(site: &Site) -> Self {
        let mut running = site.sandboxed("echo ready; exec sh").start();
        assert_eq!(running.line(), "ready");
        Self(running)
    }

    /// Starts `script`, with both of its streams as the sandbox's output.
    pub fn send(&mut self, script: &str) {
        let line = format!("({script}\n) </dev/null 2>&1; printf '\\n{STATUS}%s\\n' $?");
        self.0.send(&line);
    }

    /// Waits for the script that was sent.
    pub fn result(&mut self) -> Ran {
        let mut stdout = String::new();
        loop {
            let line = self.0.line();
            if let Some(status) = line.strip_prefix(STATUS) {
                return Ran {
                    status: status.parse().unwrap(),
                    stdout,
                    stderr: String::new(),
                };
            }
            stdout += &(line + "\n");
        }
    }

    pub fn run(&mut self, script: &str) -> Ran {
        self.send(script);
        self.result()
    }
}
