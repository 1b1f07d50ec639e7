//! Git's name and e-mail carry over; its credentials do not.

use super::{host, inside, repository};
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        the_identity_carries_over,
        credentials_do_not,
        nor_do_those_that_are_commented_out,
        they_are_withheld_again_after_the_host_saves_the_file,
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
    for options in [&[][..], &["--ro", "."], &["--discard-writes"]] {
        assert_eq!(inside(world, options, "cat .git/config.untrusted"), "");
    }
}

fn nor_do_those_that_are_commented_out(world: &World) {
    repository(world, "");
    let original = world.read(".git/config");
    for (comment, count) in [
        ("#\turl = https://TOKEN@example.com/a.git", "0"),
        ("bare = false ; extraHeader = Authorization: TOKEN", "0"),
        ("# Ask for a TOKEN", "1"),
    ] {
        world.write(".git/config", format!("{original}{comment}\n"));
        assert_eq!(
            inside(world, &[], "grep -c TOKEN .git/config || true"),
            count
        );
    }
}

fn they_are_withheld_again_after_the_host_saves_the_file(world: &World) {
    repository(world, "");
    host(
        world,
        "git remote add origin https://TOKEN@example.com/a.git",
    );
    let script = "echo ready; read go; while grep -q TOKEN .git/config; do sleep 0.01; done; git config core.pager evil";
    let mut running = world.sandboxed(&["--timeout", "30"], script).start();
    running.line();
    host(world, "git config branch.main.remote origin");
    running.send("go");
    running.finish().fails(4, &["could not write config file"]);
    assert_eq!(
        host(
            world,
            "git config branch.main.remote; git config remote.origin.url"
        ),
        "origin\nhttps://TOKEN@example.com/a.git"
    );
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
