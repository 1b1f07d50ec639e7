//! The user's configuration applies inside, less its credentials.

use super::{Shell, host, inside, repository};
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        the_identity_carries_over,
        so_does_the_rest_of_the_users_configuration,
        a_file_that_git_cannot_read_is_named,
        commits_are_unsigned_and_the_user_is_told.user_only(),
        credentials_do_not,
        nor_do_those_that_are_commented_out,
        nor_while_the_host_saves_the_file,
        the_rest_of_the_configuration_reads_the_same,
        a_link_in_the_git_directory_copies_no_host_file,
    ]
}

fn the_identity_carries_over(world: &World) {
    repository(world, "");
    let author = "git commit -q --allow-empty -m inside; git log -1 --format='%an <%ae>'";
    assert_eq!(inside(world, &[], author), "Tess Ter <tess@example.com>");
    world.write(
        "~/work",
        "\u{feff}[user]\r\n\r\n\temail = \"tess@work.example\" ; comment\r\n",
    );
    host(
        world,
        "git remote add origin https://example.com/team/project",
    );
    for (condition, email) in [
        ("gitdir:~/project/", "tess@work.example"),
        ("gitdir:~/other/", "tess@example.com"),
        ("gitdir/i:PROJ*/", "tess@work.example"),
        (
            "hasconfig:remote.*.url:https://example.com/team/**",
            "tess@work.example",
        ),
    ] {
        let original = world.read("~/.gitconfig");
        world.write(
            "~/.gitconfig",
            format!("{original}[includeIf \"{condition}\"]\npath = work\n"),
        );
        assert_eq!(host(world, "git config user.email"), email);
        assert_eq!(inside(world, &[], author), format!("Tess Ter <{email}>"));
        world.write("~/.gitconfig", original);
    }
    host(world, "git config user.name Local");
    assert_eq!(inside(world, &[], author), "Local <tess@example.com>");
    assert_eq!(
        inside(world, &["--ro", "/"], author),
        "Local <tess@example.com>"
    );
    assert_eq!(
        world
            .sandboxed(&[], author)
            .env("GIT_AUTHOR_NAME", "Variable")
            .run()
            .ok(),
        "Variable <tess@example.com>"
    );
}

fn so_does_the_rest_of_the_users_configuration(world: &World) {
    repository(world, "");
    world.write_program("~/hooks/commit-msg", "#!/bin/sh\necho hooked >>$1\n");
    world.write(
        "~/.config/git/attributes",
        "*.up filter=upper\n*.keep merge=keep\n",
    );
    world.write("~/ignored", "*.tmp\n");
    world.write("~/system", "[alias]\nfrom-system = !echo system\n");
    world.write("~/on-side", "[user]\nname = Side\n");
    host(
        world,
        "set_it() { git config --global \"$@\"; }; set_it core.autocrlf input; set_it alias.last 'log -1 --format=%B%an'; set_it core.hooksPath '~/hooks'
         set_it filter.upper.clean 'tr a-z A-Z'; set_it merge.keep.driver true; set_it core.excludesFile '~/ignored'; set_it includeIf.onbranch:side.path on-side",
    );
    let script = "set -e; git from-system; git config --global core.autocrlf; touch a.tmp; printf 'a\\r\\n' >a.up; echo 1 >a.keep; git add -A 2>/dev/null; git commit -qm add
        git ls-files 'a.*'; git show HEAD:a.up | od -An -c; git switch -qc side; echo 2 >a.keep; git commit -qam side; git last
        git switch -q main; echo 3 >a.keep; git commit -qam main; git merge -q -m merge side >/dev/null; cat a.keep";
    let expected = "system\ninput\na.keep\na.up\n   A  \\n\nside\nhooked\nSide\n3";
    host(world, "cp -r . ../twin; rm ../twin/.env .env");
    let mut outside = world.shell(script);
    outside.current_dir(world.path("~/twin"));
    for mut command in [outside, world.sandboxed(&[], script)] {
        assert_eq!(
            command
                .env("GIT_CONFIG_SYSTEM", world.path("~/system"))
                .run()
                .ok(),
            expected
        );
    }
}

fn a_file_that_git_cannot_read_is_named(world: &World) {
    repository(world, "");
    for file in ["~/.gitconfig", ".git/config"] {
        let whole = world.host(&format!("cat {file}")).ok();
        world.write(file, format!("{whole}\n[user\n"));
        let ran = world.sandbox(&[], "true");
        assert!(
            ran.status == 0 && ran.stderr.contains(&world.text(file)),
            "{ran:?}"
        );
        world.write(file, whole);
    }
}

fn commits_are_unsigned_and_the_user_is_told(world: &World) {
    repository(world, "");
    host(world, "git config --global commit.gpgSign true");
    inside(world, &[], "git branch side");
    world
        .sandbox(&[], "git commit -q --allow-empty -m inside")
        .fails(0, &["commits are not signed"]);
}

fn credentials_do_not(world: &World) {
    repository(world, "");
    let settings = "remote.origin.url https://user:TOKEN@example.com/a.git
        remote.origin.pushurl https://TOKEN@example.com/a.git
        url.https://TOKEN@example.com/.insteadOf https://example.org/
        http.https://example.com/.extraheader Authorization:TOKEN
        http.proxy user:TOKEN@proxy.example:3128
        credential.helper !echo password=TOKEN
        github.token TOKEN";
    host(world, "git init -q ~/library; git -C ~/library commit -q --allow-empty -m library; git submodule -q add ~/library library
                 git config include.path extra; git config remote.ssh.url ssh://git@example.com/a.git; git worktree add -q ../linked");
    for file in [
        "~/.gitconfig",
        ".git/config",
        ".git/extra",
        ".git/modules/library/config",
    ] {
        host(
            world,
            &format!(
                "echo '{settings}' | while read key value; do git config -f {file} \"$key\" \"$value\"; done"
            ),
        );
    }
    let search = "{ git config -l; env; grep -rh TOKEN ~ /etc/gitconfig; } 2>/dev/null | grep -c TOKEN; git config remote.origin.url; git config remote.ssh.url";
    assert!(
        host(world, search).starts_with("49\n"),
        "{}",
        world.host(search).stdout
    );
    for (directory, options) in [
        ("", &[][..]),
        ("", &["--ro", "."]),
        ("", &["--discard-writes"]),
        ("~/linked", &[]),
    ] {
        let ran = world
            .sandboxed(options, search)
            .current_dir(world.path(directory))
            .run();
        assert_eq!(
            ran.ok(),
            "0\nhttps://example.com/a.git\nssh://git@example.com/a.git"
        );
    }
    host(
        world,
        "grep -q TOKEN .git/config; cp .git/config .git/config.untrusted",
    );
    inside(world, &[], "test ! -e .git/config.untrusted");
}

fn nor_do_those_that_are_commented_out(world: &World) {
    repository(world, "");
    let original = world.read(".git/config");
    for comment in [
        "#\turl = https://TOKEN@example.com/a.git",
        "bare = false ; extraHeader = Authorization: TOKEN",
        "# mine is TOKEN",
    ] {
        world.write(".git/config", format!("{original}{comment}\n"));
        assert_eq!(inside(world, &[], "grep -c TOKEN .git/config || true"), "0");
    }
}

fn nor_while_the_host_saves_the_file(world: &World) {
    repository(world, "");
    host(
        world,
        "git remote add origin https://TOKEN@example.com/a.git",
    );
    let mut shell = Shell::start(world, &[]);
    shell
        .0
        .send("until grep -q /last .git/config; do grep TOKEN .git/config; done 2>/dev/null; true");
    host(
        world,
        "for n in $(seq 200) last; do git remote set-url origin https://TOKEN@example.com/$n; done",
    );
    assert_eq!(shell.0.line(), "status 0");
    assert_eq!(shell.end(), "");
}

/// Seeded scraps of syntax: whatever git accepts must mean the same in the rewritten file.
fn the_rest_of_the_configuration_reads_the_same(world: &World) {
    const SCRAPS: [&str; 18] = [
        "\n[a]",
        "\n[A.b]",
        "\n[a \"B\\\"c\\\\\"]",
        "\nk = ",
        "\nK-2=",
        "\nflag\n",
        "\r\n",
        "\"",
        "\" x \"",
        " ",
        "\t",
        "\\\n",
        "\\n",
        "\\\"",
        "#",
        ";",
        "v",
        "é",
    ];
    repository(world, "");
    let original = world.read(".git/config") + "[credential]\nhelper = store\n[a]\nk=";
    let (mut state, mut accepted) = (7_u64, 0);
    for _ in 0..40 {
        let mut text = original.clone();
        for _ in 0..8 {
            state = state
                .wrapping_mul(6364136223846793005)
                .wrapping_add(1442695040888963407);
            text += SCRAPS[(state >> 33) as usize % SCRAPS.len()];
        }
        world.write(".git/config", &text);
        let expected = world.host("git config --local -lz");
        if expected.status == 0 {
            accepted += 1;
            let expected = expected.ok().replace("credential.helper\nstore\0", "");
            assert_eq!(
                inside(world, &[], "git config --local -lz"),
                expected,
                "{text:?}"
            );
        }
    }
    assert!(accepted > 10, "{accepted}");
}

fn a_link_in_the_git_directory_copies_no_host_file(world: &World) {
    repository(world, "");
    world.write(
        "~/private/exclude",
        "[a]\nb = PRIVATE\n[credential]\nhelper = store\n",
    );
    for planting in [
        "ln -sf ~/private/exclude .git/info/exclude",
        "rm -r .git/info; ln -s ~/private .git/info",
        "git config include.path ~/private/exclude",
        "ln -sf ~/private/exclude .git/config",
    ] {
        host(world, planting);
        assert_eq!(
            world
                .sandbox(&[], "grep -Rl PRIVATE ~ /etc/gitconfig /run; true")
                .ok(),
            "",
            "{planting}"
        );
    }
}
