//! The bubblewrap interface, against the real bubblewrap.

mod differential;
mod faults;
mod interface;
mod random;

use std::process::Command;

use crate::support::needs::find_program;
use crate::support::{Case, Ran, Run, World};

pub fn cases() -> Vec<Case> {
    [
        differential::cases(),
        faults::cases(),
        interface::cases(),
        random::cases(),
    ]
    .concat()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Side {
    Ours,
    Bubblewrap,
}

/// Shell variables for scripts: the host's root, and a root with only what programs need.
const PRELUDE: &str = r#"HOST="--ro-bind / /"
BARE="--ro-bind /usr /usr --ro-bind-try /bin /bin --ro-bind-try /lib /lib --ro-bind-try /lib64 /lib64"
"#;

/// A shell script in which `bwrap` is that side's.
fn script(world: &World, side: Side, text: &str) -> Command {
    let link = format!("~/{side:?}/bwrap");
    if !world.path(&link).exists() {
        let program = match side {
            Side::Ours => world.programs.join("orka-run"),
            Side::Bubblewrap => find_program("bwrap").unwrap(),
        };
        world.symlink(program, &link);
    }
    let mut command = world.shell(&format!("{PRELUDE}{text}"));
    command.env("PATH", world.search_path(&[&format!("~/{side:?}")]));
    command
}

/// Runs `text` on each side, each time in a fresh project, and checks that the output, the status
/// and what is left in the project are the same. Returns the shared result.
#[track_caller]
fn assert_same(world: &World, text: &str) -> Ran {
    const RESET: &str =
        "chmod -R u+rwX . && find . -mindepth 1 -delete && mkdir -p dir/sub lower upper work &&
        echo one >dir/file && echo two >file && echo low >lower/file && echo only >lower/only";
    const LISTING: &str = "chmod -R u+rX work; find . -path ./work -prune -o -printf '%p %y %m %l\\n' 2>/dev/null | sort";
    let [ours, theirs] = [Side::Ours, Side::Bubblewrap].map(|side| {
        world.host(RESET).ok();
        let ran = script(world, side, text).run();
        (ran, world.host(LISTING).stdout)
    });
    assert!(
        ours == theirs,
        "{text}\n--- ours\n{}\n--- bubblewrap's\n{}",
        show(&ours),
        show(&theirs)
    );
    ours.0
}

fn show((ran, listing): &(Ran, String)) -> String {
    format!(
        "status {}\n{}{}{listing}",
        ran.status, ran.stdout, ran.stderr
    )
}

/// A command that prints the type, mode, owner and content of all under `paths`, and each
/// mount that no other covers.
/// The owner of `pts` is left out: see the differences in docs/bwrap.md.
fn dump(paths: &str) -> String {
    format!(
        r#"sh -c '{{ find {paths} -printf "%p %y %m %U:%G %l\n"; grep -rDskip . {paths}; }} 2>&1 | sed -E "s,(/pts d 755) .*,\1," | sort;
        sed -E "s/^(\S+ ){{4}}(\S+ \S+).* - (\S+).*/\2 \3/" /proc/self/mountinfo | tac | sort -suk1,1'"#
    )
}
