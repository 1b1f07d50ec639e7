//! Everything on `PATH` runs by name, from a shell too, and is the same program as outside.

use super::toolchains::{run, secrets_visible};
use crate::cases;
use crate::support::needs::{CC, PYTHON};
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        each_layout_works_and_shows_no_credentials,
        a_directory_of_scripts_shows_only_programs,
        a_loader_and_libraries_are_followed.needs(CC),
        the_interpreter_of_a_projects_environment_shows.needs(PYTHON),
        a_planted_environment_leads_nowhere,
        what_the_user_installs_shows_in_the_next_launch,
        a_home_on_path_shows_only_its_programs,
        the_shell_and_the_terminal_carry_over,
    ]
}

/// Runs `script` in a shell outside and inside, and returns what both have printed.
#[track_caller]
fn same(world: &World, path: &[&str], script: &str) -> String {
    let outside = world
        .shell(script)
        .env("PATH", world.search_path(path))
        .run()
        .ok();
    // The second launch takes what the first has found from the cache.
    for _ in 0..2 {
        assert_eq!(
            run(world, path, &["sh", "-c", script]).ok(),
            outside,
            "{path:?}"
        );
    }
    outside
}

fn each_layout_works_and_shows_no_credentials(world: &World) {
    // The directory on PATH, the program that `tool` in it leads to, a file that this needs, and the rest.
    let layouts = [
        (
            ".local/bin",
            ".local/share/pipx/venvs/a/bin/tool",
            ".local/share/pipx/shared/lib/data",
            ".local/share/pipx/venvs/a/pip.conf .local/share/pipx/logs/last",
        ),
        (
            ".local/bin",
            ".local/share/uv/tools/a/bin/tool",
            ".local/share/uv/tools/a/lib/data",
            ".local/share/uv/credentials/credentials.toml",
        ),
        (
            "conda/envs/a/bin",
            "conda/envs/a/bin/tool",
            "conda/envs/a/x86_64-conda-linux-gnu/data",
            "conda/conda-meta/state conda/envs/a/conda-meta/state conda/envs/a/etc/conda/activate.d/env.sh",
        ),
        (
            "brew/bin",
            "brew/Cellar/a/1/bin/tool",
            "brew/opt/data",
            "brew/etc/my.cnf brew/var/database",
        ),
        (
            ".local/share/pnpm",
            ".local/share/pnpm/tool",
            ".local/share/pnpm/global/5/data",
            ".local/share/pnpm/store/v10/private",
        ),
        (
            "sdk/go/bin",
            "sdk/go/bin/tool",
            "sdk/go/pkg/tool/data",
            "sdk/go/notes",
        ),
        (
            "go/bin",
            "go/bin/tool",
            "go/bin/tool.sh",
            "go/pkg/mod/private go/src/work",
        ),
        (
            ".sdkman/candidates/a/1/bin",
            ".sdkman/candidates/a/1/bin/tool",
            ".sdkman/candidates/b/1/data",
            ".sdkman/etc/config",
        ),
        (
            ".deno/bin",
            ".deno/bin/tool",
            ".deno/bin/.tool/deno.json",
            ".deno/other",
        ),
        (
            ".volta/bin",
            ".volta/bin/volta-shim",
            ".volta/tools/image/data",
            ".volta/log/last",
        ),
    ];
    for (index, (bin, program, data, secrets)) in layouts.into_iter().enumerate() {
        let world = &world.at(
            world.root.join(index.to_string()),
            world.root.join(format!("{index}/project")),
        );
        let (bin, tool) = (format!("~/{bin}"), format!("~/{bin}/tool"));
        world.write_program(&format!("~/{program}"), format!("#!/bin/sh\ncat ~/{data}"));
        world.write(format!("~/{data}"), "found");
        secrets
            .split(' ')
            .for_each(|file| world.write(format!("~/{file}"), "token = secret"));
        if !world.path(&tool).exists() {
            world.symlink(world.path(format!("~/{program}")), &tool);
        }
        assert_eq!(same(world, &[&bin], "tool"), "found");
        assert_eq!(secrets_visible(world, &[&bin]), "", "{program}");
    }
}

fn a_directory_of_scripts_shows_only_programs(world: &World) {
    world.write_program(
        "~/bin/tool",
        "#!/bin/sh\n. ~/bin/common.sh\nexec \"$HOME/apps/one/run\" $word",
    );
    world.write("~/bin/common.sh", "word=found");
    world.write_program("~/apps/one/run", "#!/bin/sh\necho $1");
    world.write_program("~/bin/deploy", "#!/bin/sh\nTOKEN=secret0123456789abcdef");
    world.write("~/bin/settings.sh", "export API_KEY=secret0123456789abcdef");
    for file in [
        "bin/.env",
        "bin/notes.txt",
        "bin/old/key",
        "bin/.git/config",
        "apps/one/account",
    ] {
        world.write(format!("~/{file}"), "secret");
    }
    world.symlink("../apps/one/account", "~/bin/account");
    assert_eq!(same(world, &["~/bin"], "tool"), "found");
    assert_eq!(secrets_visible(world, &["~/bin"]), "");
    run(world, &["~/bin"], &["sh", "-c", "echo >~/bin/new"]).fails(2, &["Read-only"]);
}

fn a_loader_and_libraries_are_followed(world: &World) {
    world.write(
        "~/app/source.c",
        "const char *word(void) { return \"found\"; } /* secret */",
    );
    world.write(
        "~/app/main.c",
        "int puts(const char *); const char *word(void); int main(void) { puts(word()); }",
    );
    let build = r#"cd ~/app && mkdir ~/bin ~/glibc && cc -shared -fPIC source.c -o libword.so &&
        cp "$(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*')" ~/glibc/ld.so &&
        cc main.c -o tool -L. -lword -Wl,-rpath,'$ORIGIN' -Wl,--dynamic-linker=$HOME/glibc/ld.so && ln -s ../app/tool ~/bin"#;
    world.host(build).ok();
    assert_eq!(same(world, &["~/bin"], "tool"), "found");
    assert_eq!(secrets_visible(world, &["~/bin"]), "");
}

fn the_interpreter_of_a_projects_environment_shows(world: &World) {
    let script = r#"python=$(readlink -f /usr/bin/python3); mkdir -p ~/python/bin ~/python/lib && cp $python ~/python/bin &&
        ln -s /usr/lib/${python##*/} ~/python/lib && ~/python/bin/${python##*/} -m venv --without-pip .venv"#;
    world.host(script).ok();
    assert_eq!(
        same(
            world,
            &[],
            ".venv/bin/python -c 'import sys; print(sys.base_prefix)'"
        ),
        world.text("~/python")
    );
}

fn a_planted_environment_leads_nowhere(world: &World) {
    world.write("~/.ssh/id", "secret");
    world.write_program("~/work/bin/deploy", "#!/bin/sh\n# secret");
    world.write("~/work/lib/source", "secret");
    for target in ["~/.ssh/id", "~/.ssh", "~/work/bin/deploy"] {
        world
            .sandbox(
                &[],
                &format!("mkdir -p .venv/bin && ln -sfn {target} .venv/bin/python"),
            )
            .ok();
        assert_eq!(secrets_visible(world, &[]), "", "{target}");
        assert_eq!(secrets_visible(world, &[".venv/bin"]), "", "{target}");
    }
}

fn what_the_user_installs_shows_in_the_next_launch(world: &World) {
    let works = |expected: &str| {
        assert_eq!(
            same(world, &["~/bin"], "tool 2>/dev/null || echo absent"),
            expected
        );
        // A file that has only just changed keeps the result from being used again.
        std::thread::sleep(std::time::Duration::from_millis(30));
        assert_eq!(
            same(world, &["~/bin"], "tool 2>/dev/null || echo absent"),
            expected
        );
    };
    works("absent");
    world.write("~/bin/tool", "#!/bin/sh\necho one");
    works("absent");
    world.host("chmod +x ~/bin/tool").ok();
    works("one");
    for version in ["two", "three"] {
        world.write_program(
            &format!("~/apps/{version}/run"),
            format!("#!/bin/sh\necho {version}"),
        );
    }
    world.symlink("two", "~/apps/current");
    world.write("~/bin/tool", "#!/bin/sh\nexec ~/apps/current/run");
    works("two");
    world.host("ln -sfn three ~/apps/current").ok();
    works("three");
    world.host("rm -r ~/apps").ok();
    works("absent");
}

fn a_home_on_path_shows_only_its_programs(world: &World) {
    world.write_program("~/tool", "#!/bin/sh\necho found");
    world.write("~/diary.py", "secret");
    assert_eq!(same(world, &["~"], "tool"), "found");
    assert_eq!(secrets_visible(world, &["~"]), "");
}

fn the_shell_and_the_terminal_carry_over(world: &World) {
    world.write("~/.terminfo/o/own", "description");
    world
        .host("mkdir ~/shells && cp /bin/bash ~/shells/bash")
        .ok();
    let script = "$SHELL -c 'set -o pipefail && echo $EDITOR $PAGER'; cat ~/.terminfo/o/own; echo; getent passwd $(id -u) | grep -c bash$";
    let mut command = world.sandboxed(&[], script);
    command
        .env("SHELL", world.path("~/shells/bash"))
        .env("EDITOR", "vi")
        .env("PAGER", "more");
    assert_eq!(command.run().ok(), "vi more\ndescription\n1");
}
