//! Where a snapshot keeps contents, what that costs, and that the right ones come back.

use super::{SNAPSHOTS, commit, host, project, run, state};
use crate::cases;
use crate::support::needs::GIT_LFS;
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    cases![
        committed_files_are_not_copied_and_outlast_the_repository,
        converted_files_come_back_byte_for_byte,
        large_files_are_shared_with_git_lfs.needs(GIT_LFS),
        submodules_and_nested_repositories,
        a_staged_lie_is_not_believed,
        damaged_content_is_never_restored,
        the_size_limit_is_named_at_the_launch,
        old_snapshots_are_pruned.user_only(),
        no_sandbox_can_read_or_change_them,
    ]
}

fn copies(world: &World) -> String {
    host(
        world,
        &format!("find {SNAPSHOTS} -path '*/copies/*' -exec cat {{}} + | sort"),
    )
}

fn committed_files_are_not_copied_and_outlast_the_repository(world: &World) {
    project(world, "");
    let before = state(world);
    let rewrite = "git checkout -q --orphan other; git commit -qam other; git branch -qD main; git reflog expire --expire=now --all; git gc -q --prune=now";
    let blob = host(world, "git rev-parse HEAD:README");
    // The first snapshot has loose objects, and the second a pack.
    run(world, "true");
    host(world, "git gc -q");
    run(world, "rm -r src README");
    assert_eq!(copies(world), "the user's edited\nthe user's notes");
    host(world, &format!("{rewrite}; ! git cat-file -e {blob}"));
    for number in [2, 1] {
        host(world, &format!("orka undo --snapshot {number}"));
        assert_eq!(state(world), before);
        host(world, "rm -rf .git src");
    }
}

fn converted_files_come_back_byte_for_byte(world: &World) {
    world.write(
        ".gitattributes",
        "*.txt text\n*.rot filter=rot\n*.id ident\n",
    );
    world.write("crlf.txt", "one\r\ntwo\r\n");
    world.write("mixed.txt", "one\r\ntwo\n");
    world.write("plain.txt", "one\n");
    world.write("same-size.rot", "abc\n");
    world.write("a.id", "$Id: expanded $\n");
    host(
        world,
        "git init -q; git config filter.rot.clean 'tr a-z n-za-m'",
    );
    commit(world, "");
    let before = state(world);
    run(world, "rm *");
    assert_eq!(copies(world), "$Id: expanded $\nabc\none\r\ntwo");
    host(world, "orka undo");
    assert_eq!(state(world), before);

    // Here nothing says any more that the files were converted.
    host(
        world,
        &format!(
            "sleep 0.02; touch *.txt; git add .; sleep 0.02; touch .git/index; rm -r .gitattributes {SNAPSHOTS}"
        ),
    );
    run(world, "rm *.txt");
    world.host("orka undo").fails(
        125,
        &["cannot put back mixed.txt: git has it only in a converted form"],
    );
    assert_eq!(world.read("crlf.txt"), "one\r\ntwo\r\n");
    assert!(!world.path("mixed.txt").exists());
}

fn large_files_are_shared_with_git_lfs(world: &World) {
    host(
        world,
        "git init -q; git lfs install --local; git lfs track '*.bin'; seq 100000 >'a b.bin'",
    );
    commit(world, "");
    let before = state(world);
    run(world, "echo theirs >'a b.bin'");
    assert_eq!(copies(world), "");
    host(world, "rm -rf .git/lfs; orka undo");
    assert_eq!(state(world), before);
}

fn submodules_and_nested_repositories(world: &World) {
    project(world, "");
    host(
        world,
        "for name in ~/library nested; do git init -q $name; (cd $name; echo 1 >tracked.log; echo '*.o' >.gitignore; git add .; git commit -qm one); done
         git submodule -q add ~/library lib; git commit -qm lib; echo mine | tee lib/draft.log nested/draft.log",
    );
    let before = state(world);
    run(
        world,
        "for name in lib nested; do rm $name/*.log; touch $name/x.o; done",
    );
    assert_eq!(
        host(world, "orka diff --stat"),
        "D  lib/draft.log\nD  lib/tracked.log\nD  nested/draft.log\nD  nested/tracked.log"
    );
    host(world, "orka undo; rm lib/x.o nested/x.o");
    assert_eq!(state(world), before);
}

fn a_staged_lie_is_not_believed(world: &World) {
    project(world, "");
    let lie = "echo abc >file; touch -d '1 hour ago' file; echo 'file filter=x' >.gitattributes
        git -c filter.x.clean='tr a-z A-Z' add file; rm .gitattributes";
    world.sandbox(&[], lie).ok();
    assert_eq!(
        host(
            world,
            "sleep 0.02; touch .git/index; git diff file; git show :file"
        ),
        "ABC"
    );
    run(world, "rm file");
    host(world, "orka undo");
    assert_eq!(world.read("file"), "abc\n");
}

fn damaged_content_is_never_restored(world: &World) {
    project(world, "");
    run(world, "echo theirs | tee notes edited README");
    host(
        world,
        &format!(
            "copy=$(grep -rl \"user's notes\" {SNAPSHOTS}); chmod u+w $copy; echo \"THE USER'S NOTES\" >$copy"
        ),
    );
    world.host("orka undo").fails(
        125,
        &["cannot put back notes", "damaged", "took back 2 changes"],
    );
    assert_eq!(
        host(world, "cat notes edited README"),
        "theirs\nthe user's edited\nREADME"
    );
}

fn the_size_limit_is_named_at_the_launch(world: &World) {
    host(world, "truncate -s 513M video; echo mine >small");
    world
        .sandbox(&["--snapshot"], "echo theirs >small")
        .fails(0, &["cannot restore video", "512 MiB", ".gitignore"]);
    assert_eq!(host(world, "orka diff --stat"), "M  small");
    host(world, "echo short >video");
    assert_eq!(host(world, "orka diff --stat"), "M  small\nM  video");
    world
        .host("orka undo")
        .fails(125, &["cannot put back video"]);
    assert_eq!(host(world, "cat small video"), "mine\nshort");
}

fn old_snapshots_are_pruned(world: &World) {
    world.write("committed", "committed");
    commit(world, "");
    host(
        world,
        "echo 0 >file; orka-run --snapshot -- true; echo replaced >file; orka undo",
    );
    host(
        world,
        "for round in $(seq 11 30); do echo $round >file; orka-run --snapshot -- true; done",
    );
    assert_eq!(
        host(world, "orka undo --list | cut -f1 | xargs"),
        "2 13 14 15 16 17 18 19 20 21 22"
    );
    assert_eq!(
        copies(world).replace('\n', " "),
        "21 22 23 24 25 26 27 28 29 30 replaced"
    );
    assert_eq!(
        host(
            world,
            "rm -rf .git committed; orka undo --snapshot 13; cat committed file"
        ),
        "committed21"
    );

    // The first snapshot of another project removes those that have long been unused.
    host(
        world,
        &format!(
            "touch -d '31 days ago' {SNAPSHOTS}/*/records; mkdir ~/other; cd ~/other; orka-run --snapshot -- true"
        ),
    );
    world.host("orka diff").fails(125, &["no snapshot"]);
}

fn no_sandbox_can_read_or_change_them(world: &World) {
    world.write("notes", "mine");
    run(world, "rm notes");
    let attack =
        format!("grep -rh mine {SNAPSHOTS}; rm -rf {SNAPSHOTS}; mv ~/.local/state ~/moved; true");
    assert_eq!(host(world, &format!("grep -rh mine {SNAPSHOTS}")), "mine");
    assert_eq!(world.sandbox(&["--rw", &world.text("~")], &attack).ok(), "");
    assert_eq!(host(world, "orka undo; cat notes"), "mine");
}
