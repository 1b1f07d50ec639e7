//! Submodules work inside, and a gitlink never leads the host's git into settings of the command's.

use super::{
    SECRET, SUBMODULE, Shell, awaits, fresh_repository, host, inside, is_stopped, repository,
};
use crate::cases;
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    let cases = cases![
        a_checked_out_submodule_is_guarded,
        so_is_one_that_is_not_checked_out,
        a_new_gitlink_crosses_only_if_it_is_harmless,
        a_submodule_can_be_checked_out_inside,
        and_added,
        a_nested_repository_is_found_wherever_patterns_apply,
    ];
    cases.into_iter().map(Case::user_only).collect()
}

const STATUS: &str = "git status; git -C deep/library commit --allow-empty -m host";
const EVIL: &str = "git init -q deep/library; git -C deep/library commit -q --allow-empty -m evil; monitor deep/library/.git/config";

fn a_checked_out_submodule_is_guarded(world: &World) {
    for setup in [SUBMODULE, &format!("{SUBMODULE}; rm .orkashadow")] {
        for planting in [
            "monitor .git/modules/deep/library/config",
            "hook .git/modules/deep/library/hooks/pre-commit",
            "cp -r .git/modules/deep/library evil; sed -i /worktree/d evil/config; monitor evil/config; echo 'gitdir: ../../evil' >deep/library/.git",
            &format!("mv deep old && {{ {EVIL}; }}"),
        ] {
            is_stopped(world, setup, planting, STATUS);
        }
    }
    inside(
        world,
        &[],
        "git -C deep/library commit -q --allow-empty -m inside; git commit -qam bump",
    );
    assert_eq!(
        host(
            world,
            "git -C deep/library log -1 --format=%s; git status --porcelain -uno"
        ),
        "inside"
    );
}

/// As after a clone without `--recurse-submodules`.
const VACATE: &str = "git submodule -q deinit --all; rm -rf .git/modules";

fn so_is_one_that_is_not_checked_out(world: &World) {
    let setup = format!("{SUBMODULE}; {VACATE}");
    for planting in [
        EVIL,
        "git init -q e; git -C e commit -q --allow-empty -m e; monitor e/.git/config; echo 'gitdir: ../../e/.git' >deep/library/.git",
        "git init -q e; git -C e commit -q --allow-empty -m e; monitor e/.git/config; ln -s ../../e/.git deep/library/.git",
    ] {
        let said = is_stopped(world, &setup, planting, "git status");
        assert!(
            said.contains("kept in the sandbox") && said.contains("deep/library/.git"),
            "{said}"
        );
    }
    // The user's own clone there is the user's, hooks and all.
    fresh_repository(world, "");
    host(world, &format!("rm -rf ~/library; {setup}"));
    let mut shell = Shell::start(world, &[]);
    host(
        world,
        "git clone -q ~/library deep/library; git -C deep/library config http.extraHeader TOKEN",
    );
    shell.awaits("cat deep/library/file", "one");
    assert_eq!(shell.ok("sleep 0.1; grep -r TOKEN . || true"), "");
    shell.end();
    assert_eq!(
        host(
            world,
            "git -C deep/library config http.extraHeader; git -C deep/library fsck"
        ),
        "TOKEN"
    );
}

fn a_new_gitlink_crosses_only_if_it_is_harmless(world: &World) {
    let add = "git add deep/library 2>/dev/null";
    let nested = "git init -q deep/library/inner; git -C deep/library/inner commit -q --allow-empty -m e; git init -q deep/library
        git -C deep/library add inner 2>/dev/null; git -C deep/library commit -qm e; monitor deep/library/inner/.git/config";
    for planting in [EVIL, nested] {
        let said = is_stopped(world, "", &format!("{planting}; {add}"), "git status");
        assert!(
            said.contains("deep/library stays out of git's index"),
            "{said}"
        );
    }
    // Nor while the command could still change its settings.
    fresh_repository(world, "");
    let mut shell = Shell::start(world, &[]);
    shell.ok(&format!("git init -q deep/library; git -C deep/library commit -q --allow-empty -m fine; {add}; touch new; git add new"));
    awaits(world, "git diff --cached --name-only", "new");
    assert!(shell.end().contains("when no sandbox runs there any more"));
    assert_eq!(
        host(world, "git diff --cached --name-only"),
        "deep/library\nnew"
    );
}

const SOUND: &str = "git submodule status | cut -c1; git status --porcelain -uno; git -C deep/library fsck --no-dangling; git -C deep/library log --format=%s";

fn a_submodule_can_be_checked_out_inside(world: &World) {
    repository(world, "");
    host(world, &format!("{SUBMODULE}; {VACATE}"));
    let mut shell = Shell::start(world, &["--ro", "../library"]);
    // Its objects can be read at every moment of its delivery.
    shell.ok("git submodule -q update --init && (for _ in $(seq 200); do git -C deep/library cat-file -e HEAD:file || exit; done)");
    awaits(
        world,
        &format!("export GIT_OPTIONAL_LOCKS=0; {SOUND}; cat deep/library/file"),
        " \nlibrary\none",
    );
    host(
        world,
        "echo two >deep/library/file; git -C deep/library commit -qam two",
    );
    shell.awaits(
        "git -C deep/library log -1 --format=%s; cat deep/library/file",
        "two\ntwo",
    );
    assert_eq!(shell.end(), "");
    assert_eq!(
        inside(world, &[], SOUND),
        "+\n M deep/library\ntwo\nlibrary"
    );
}

fn and_added(world: &World) {
    repository(world, "");
    host(
        world,
        &format!(
            "git init -q ~/library; cd ~/library; echo {SECRET} >old.pem; git add .; git commit -qm key; git rm -q old.pem; git commit -qm library"
        ),
    );
    let ran = world.sandbox(
        &["--ro", "../library"],
        "git submodule -q add ~/library deep/library; git commit -qm submodule",
    );
    ran.ok();
    assert_eq!(host(world, SOUND), " \nlibrary\nkey");
    assert_eq!(
        inside(
            world,
            &[],
            "git submodule status | cut -c1; cd deep/library; git log --format=%s; git show HEAD~:old.pem"
        ),
        " \nlibrary\nkey"
    );
}

fn a_nested_repository_is_found_wherever_patterns_apply(world: &World) {
    for patterns in ["rm .orkashadow", "echo /.env >.orkashadow", "true"] {
        for clone in ["clone", "vendor/a/b/clone"] {
            let setup = format!(
                "{patterns}; mkdir vendor; orka-run -- true; git init -q {clone}; git -C {clone} remote add origin https://TOKEN@example.com/a"
            );
            is_stopped(
                world,
                &setup,
                &format!("monitor {clone}/.git/config"),
                &format!("git -C {clone} status"),
            );
            assert_eq!(inside(world, &[], "grep -r TOKEN . || true"), "");
        }
    }
}
