//! Each installed git reads what we write: many refs, long reflogs, an index and rewritten packs.

use std::path::Path;

use super::{PRELUDE, SECRET, has_reftables, inside, launch, repository};
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![sha1, sha256]
}

fn sha1(world: &World) {
    in_each_ref_format(world, "--object-format=sha1");
}

fn sha256(world: &World) {
    in_each_ref_format(world, "--object-format=sha256");
}

fn in_each_ref_format(world: &World, options: &str) {
    let system = Some("/usr/bin/git").filter(|git| Path::new(git).exists());
    both_ways(world, options, &["git", system.unwrap_or("git")]);
    if has_reftables(world) {
        both_ways(world, &format!("{options} --ref-format=reftable"), &["git"]);
    }
}

/// Adds 150 similar files, branches and annotated tags, and 300 entries to one reflog.
fn growth(name: &str) -> String {
    format!(
        r#"text=$(seq 100); for n in $(seq 150); do echo "$text {name} $n" >src/{name}$n; done
        git add src; git commit -qm {name}; new=$(git rev-parse HEAD); old=$(git rev-parse HEAD~)
        for n in $(seq 150); do
            printf 'reset refs/heads/{name}/%s\nfrom %s\n' $n $new
            printf 'tag {name}-%s\nfrom %s\ntagger a <a@b> 1 +0000\ndata 0\n' $n $new
        done | git fast-import --quiet
        for n in $(seq 150); do printf 'start\nupdate refs/heads/long %s\ncommit\n' $old $new; done |
            GIT_COMMITTER_DATE='@9 -0330' GIT_TEST_FSYNC=0 git update-ref -m {name} --stdin >/dev/null
        git -c pack.threads=1 repack -qdl"#
    )
}

/// Prints all that both sides should agree on, and checks the packs in `objects`.
fn description(git: &str, objects: &Path) -> String {
    format!(
        "{git} show-ref --head -d; {git} rev-parse host/77 host-99^{{}}; {git} ls-files --stage; {git} write-tree
        {git} log -g --date=raw --format='%H %gD %gn %ge %gs' long HEAD host/77
        {git} verify-pack {}/pack/*.idx",
        objects.display()
    )
}

fn both_ways(world: &World, options: &str, gits: &[&str]) {
    let with_secret = format!(
        "git branch secret $SECRET; {}; git repack -qad",
        growth("host")
    );
    repository(world, options, &with_secret);
    let on_host = |git| {
        let script = description(git, Path::new(".git/objects"));
        world
            .host(&format!("{PRELUDE}; {script}; {git} fsck --no-dangling"))
            .ok()
    };
    let (before, mut after) = (on_host("git"), String::new());
    assert!(before.lines().count() > 900, "{before}");
    launch(world, |private| {
        let run = |script: &str| inside(world, private, script).run().ok();
        let shown = private.objects.as_ref().unwrap().join("reachable");
        for git in gits {
            assert_eq!(run(&description(git, &shown)), before);
        }
        assert!(!run("git cat-file --batch-all-objects --batch").contains(SECRET));
        run(&growth("inside"));
        after = run(&description("git", &shown));
    })
    .unwrap();
    for git in gits {
        assert_eq!(on_host(git), after);
    }
    // Git merges our table with its own.
    world.host("git pack-refs --all").ok();
    assert_eq!(on_host("git"), after);
}
