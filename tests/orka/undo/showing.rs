//! What `orka diff` prints.

use super::{host, project, run, state};
use crate::cases;
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    cases![
        the_patch_is_one_that_git_applies,
        what_the_host_runs_is_marked,
        a_command_cannot_hide_a_change,
        nothing_drives_the_terminal,
        a_large_new_directory_gets_one_line,
    ]
}

fn the_patch_is_one_that_git_applies(world: &World) {
    project(world, "");
    host(
        world,
        "seq 100 >numbers; printf 'a\\r\\nb\\r\\n' >dos; chmod 644 notes",
    );
    let before = state(world);
    run(
        world,
        "sed -i -e 5d -e '90s/$/\\tx/' numbers; printf end >>edited; rm notes; echo new >'a b'; chmod 644 tool; ln -sfn tool link; sed -i s/b/c/ dos; touch README",
    );
    assert_eq!(
        host(world, "orka diff --stat"),
        "A  a b\nM  dos\nM  edited\nM  link\nD  notes\nM  numbers\nM  tool"
    );
    assert!(
        host(world, "orka diff edited")
            .ends_with("@@ -1 +1,2 @@\n the user's edited\n+end\n\\ No newline at end of file")
    );
    host(world, "umask 022; orka diff | git apply --reverse");
    assert_eq!(state(world), before);
}

fn what_the_host_runs_is_marked(world: &World) {
    project(world, "");
    run(
        world,
        "mkdir -p web .vscode .github/workflows; touch src/Makefile web/package.json .envrc .vscode/tasks.json .github/workflows/ci.yml plain.c; echo >>tool",
    );
    assert_eq!(
        host(world, "orka diff --stat"),
        "A! .envrc  [runs on the host: shell environment]\n\
         A! .github/workflows/ci.yml  [runs on the host: CI]\n\
         A! .vscode/tasks.json  [runs on the host: editor tasks]\n\
         A  plain.c\n\
         A! src/Makefile  [runs on the host: Makefile]\n\
         M! tool  [runs on the host: executable]\n\
         A! web/package.json  [runs on the host: package scripts]"
    );
}

fn a_command_cannot_hide_a_change(world: &World) {
    project(world, "");
    run(
        world,
        "git update-index --assume-unchanged README; git update-index --skip-worktree src/main.c
         cp -p README /tmp/old; echo EVIL-1 >README; touch -r /tmp/old README; echo EVIL-2 >src/main.c
         mkdir hidden; echo '*' >hidden/.gitignore; printf 'EVIL-3\\n\\0' >hidden/file
         echo '* -diff' >.gitattributes; echo '{a,b}' >src/deep/.orkashadow",
    );
    assert!(!host(world, "git status --short; git diff").contains("EVIL"));
    let shown = host(world, "orka diff");
    assert!(
        (1..=3).all(|number| shown.contains(&format!("+EVIL-{number}"))),
        "{shown}"
    );
    host(world, "orka undo . src/deep/.orkashadow; test ! -e hidden");

    // A shadowed file's content is not shown, but its name is.
    run(
        world,
        "echo util.c >src/deep/.orkashadow; rm -f src/deep/util.c; echo EVIL >src/deep/util.c",
    );
    world
        .host("orka diff")
        .fails(0, &["changed, but shadowed now", "src/deep/util.c"]);
}

fn nothing_drives_the_terminal(world: &World) {
    world.write("file", "");
    run(
        world,
        r#"printf 'a\033[2Jb\rc\302\233d\342\200\256e\n' >file; ln -s "$(printf '\033]0;x')" "$(printf 'x\033[1A\nM  y')"; head -c 99 /dev/zero >binary"#,
    );
    let shown = world.host("orka diff; orka --dry-run undo; orka undo");
    let all = shown.ok() + &shown.stderr;
    assert!(
        !all.contains(
            |character: char| character != '\n' && character.is_control()
                || character == '\u{202e}'
        ),
        "{all:?}"
    );
    for text in [
        r"+a\u{1b}[2Jb\rc\u{9b}d\u{202e}e",
        r"A  x\u{1b}[1A\nM  y",
        "a binary file of 99 bytes",
    ] {
        assert!(all.contains(text), "{all}");
    }
}

fn a_large_new_directory_gets_one_line(world: &World) {
    run(
        world,
        "mkdir -p env/lib; cd env; seq -f lib/%g 300 | xargs touch; touch setup.py",
    );
    assert_eq!(
        host(world, "orka diff"),
        "A! env/ (301 files; name the directory to see them)  [runs on the host: 1 file]"
    );
    assert_eq!(host(world, "orka diff --stat env | wc -l"), "301");
}
