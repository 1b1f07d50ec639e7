//! Installations outside the system directories, and package caches.

use std::path::PathBuf;

use crate::cases;
use crate::support::needs::{CC, GIT, Need, PYTHON};
use crate::support::{Case, Ran, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        system_tools_work
            .needs(CC)
            .needs(PYTHON)
            .needs(GIT)
            .needs(Need::Program("node")),
        a_lone_program_is_found_without_its_neighbours,
        link_chains_and_interpreters_are_followed,
        an_installation_prefix_shows_without_its_settings,
        nvm_and_npm_global_trees_show,
        a_prefix_in_dot_local_shows_only_its_programs,
        bun_global_trees_show,
        pyenv_shows,
        mise_shows_without_its_secrets,
        rustup_shows_without_cargos_token,
        nix_profiles_show,
        a_project_cannot_steer_the_search,
        nor_can_what_an_earlier_run_left_elsewhere,
        a_toolchain_that_a_run_added_to_still_shows,
        real_cargo_builds_and_keeps_its_cache
            .root_only()
            .needs(GIT)
            .needs(CC)
            .needs(Need::Condition("cargo", || toolchain().is_some())),
        a_virtual_environment_works.needs(PYTHON),
        caches_persist_for_one_project.needs(Need::Program("npm")),
    ]
}

/// Runs `words` in the sandbox, with these directories first on `PATH`.
pub(super) fn run(world: &World, path: &[&str], words: &[&str]) -> Ran {
    world
        .orka_run(&[&["--"], words].concat())
        .env("PATH", world.search_path(path))
        .run()
}

/// The files in the home, outside the project, whose content has the word "secret".
pub(super) fn secrets_visible(world: &World, path: &[&str]) -> String {
    assert_ne!(world.host("grep -rl secret ~").ok(), "");
    run(
        world,
        path,
        &["sh", "-c", "grep -rl --exclude-dir=project secret ~"],
    )
    .stdout
}

fn system_tools_work(world: &World) {
    let script = "echo 'int main(){return 0;}' | cc -xc -o /tmp/a - && /tmp/a &&
        python3 -c 'import multiprocessing as m, ssl, getpass; print(m.Pool(2).map(abs, [-1])[0])' &&
        node -e 'require(\"os\").userInfo(); console.log(require(\"child_process\").execSync(\"echo 2\") + \"3\")' &&
        git init -q /tmp/r && git -C /tmp/r -c user.name=a -c user.email=a@b commit -q --allow-empty -m 4 &&
        git -C /tmp/r log --format=%s | awk '{ print $1 }'";
    assert_eq!(world.sandbox(&[], script).ok(), "1\n2\n3\n4");
}

fn a_lone_program_is_found_without_its_neighbours(world: &World) {
    world.write_program("~/bin/tool", "#!/bin/sh\nls ~/bin; echo >>$0");
    world.write_program("~/bin/deploy", "secret");
    let ran = run(world, &[], &["../bin/tool"]);
    ran.fails(2, &["Read-only"]);
    assert_eq!(ran.stdout, "tool\n");
}

fn link_chains_and_interpreters_are_followed(world: &World) {
    world.write_program("~/apps/v2/tool", "#!/usr/bin/env -S inner -x\n");
    world.symlink("v2", "~/apps/current");
    world.symlink("../apps/current/tool", "~/links/middle");
    world.symlink(world.path("~/links/middle"), "~/bin/tool");
    world.write_program(
        "~/languages/inner",
        format!("#!{}\necho inner $1", world.text("~/shells/sh")),
    );
    world.host("mkdir ~/shells && cp /bin/sh ~/shells/sh").ok();
    assert_eq!(
        run(world, &["~/bin", "~/languages"], &["tool"]).ok(),
        "inner -x"
    );
}

fn an_installation_prefix_shows_without_its_settings(world: &World) {
    world.write_program("~/sdk/bin/tool", "#!/bin/sh\ncat ~/sdk/lib/data; ls ~/sdk");
    world.write("~/sdk/lib/data", "data\n");
    world.write("~/sdk/etc/token", "secret");
    assert_eq!(run(world, &["~/sdk/bin"], &["tool"]).ok(), "data\nbin\nlib");
}

/// A stand-in for node in `prefix`, which runs its script with the shell.
fn install_node(world: &World, prefix: &str) {
    world.write_program(&format!("{prefix}/bin/node"), "#!/bin/sh\n. \"$1\"");
    install_package(world, prefix, "npm");
}

/// A global package whose program needs a second package.
fn install_package(world: &World, prefix: &str, name: &str) {
    let modules = format!("{prefix}/lib/node_modules");
    world.write_program(
        &format!("{modules}/{name}/cli.js"),
        format!("#!/usr/bin/env node\ncat {modules}/dependency/{name}"),
    );
    world.write(format!("{modules}/dependency/{name}"), format!("{name}\n"));
    world.symlink(
        format!("../lib/node_modules/{name}/cli.js"),
        &format!("{prefix}/bin/{name}"),
    );
    world.write(format!("{prefix}/etc/npmrc"), "secret");
}

fn nvm_and_npm_global_trees_show(world: &World) {
    install_node(world, "~/.nvm/versions/node/v22.0.0");
    install_package(world, "~/.npm-global", "agent");
    world.write("~/.npmrc", "secret");
    let path = ["~/.nvm/versions/node/v22.0.0/bin", "~/.npm-global/bin"];
    assert_eq!(run(world, &path, &["agent"]).ok(), "agent");
    assert_eq!(
        run(world, &path, &["sh", "-c", "npm; agent"]).ok(),
        "npm\nagent"
    );
    assert_eq!(secrets_visible(world, &path), "");
}

fn a_prefix_in_dot_local_shows_only_its_programs(world: &World) {
    install_node(world, "~/.local");
    world.write("~/.local/bin/notes", "secret");
    world.write("~/.local/share/keyrings/login", "secret");
    assert_eq!(
        run(world, &["~/.local/bin"], &["sh", "-c", "npm"]).ok(),
        "npm"
    );
    assert_eq!(secrets_visible(world, &["~/.local/bin"]), "");
}

fn bun_global_trees_show(world: &World) {
    world.write_program("~/.bun/bin/bun", "#!/bin/sh\n. \"$1\"");
    world.write_program(
        "~/.bun/install/global/node_modules/agent/cli.js",
        "#!/usr/bin/env bun\necho agent",
    );
    world.symlink(
        "../install/global/node_modules/agent/cli.js",
        "~/.bun/bin/agent",
    );
    world.write("~/.bun/install/cache/private-package", "secret");
    assert_eq!(
        run(world, &["~/.bun/bin"], &["sh", "-c", "agent"]).ok(),
        "agent"
    );
    assert_eq!(secrets_visible(world, &["~/.bun/bin"]), "");
}

fn pyenv_shows(world: &World) {
    world.write_program(
        "~/.pyenv/shims/python",
        "#!/bin/sh\nexec ~/.pyenv/libexec/pyenv",
    );
    world.write_program(
        "~/.pyenv/libexec/pyenv",
        "#!/bin/sh\nexec ~/.pyenv/versions/$(cat ~/.pyenv/version)/bin/python",
    );
    world.write_program("~/.pyenv/versions/3.13/bin/python", "#!/bin/sh\necho 3.13");
    world.write("~/.pyenv/version", "3.13");
    world.write("~/.pyenv/versions/3.13/pip.conf", "secret");
    assert_eq!(
        run(world, &["~/.pyenv/shims"], &["sh", "-c", "python"]).ok(),
        "3.13"
    );
    assert_eq!(secrets_visible(world, &["~/.pyenv/shims"]), "");
}

fn mise_shows_without_its_secrets(world: &World) {
    let mise = "#!/bin/sh\nexec ~/.local/share/mise/installs/go/$(sed -n 's/go = //p' ~/.config/mise/config.toml)/bin/go";
    world.write_program("~/.local/bin/mise", mise);
    world.symlink(
        world.path("~/.local/bin/mise"),
        "~/.local/share/mise/shims/go",
    );
    world.write_program(
        "~/.local/share/mise/installs/go/126/bin/go",
        "#!/bin/sh\necho go 126",
    );
    world.write(
        "~/.config/mise/config.toml",
        "[env]\nTOKEN = 'secret'\n[tools]\ngo = 126\n[settings]\ntoken = 'secret'\n",
    );
    for path in [
        "~/.local/share/mise/shims",
        "~/.local/share/mise/installs/go/126/bin",
    ] {
        assert_eq!(run(world, &[path], &["sh", "-c", "go"]).ok(), "go 126");
        assert_eq!(secrets_visible(world, &[path]), "");
    }
}

fn rustup_shows_without_cargos_token(world: &World) {
    world.write_program(
        "~/.cargo/bin/rustup",
        "#!/bin/sh\nexec $RUSTUP_HOME/toolchains/stable/bin/cargo",
    );
    world.symlink("rustup", "~/.cargo/bin/cargo");
    world.write_program(
        "~/.rustup/toolchains/stable/bin/cargo",
        "#!/bin/sh\necho cargo",
    );
    world.write("~/.cargo/credentials.toml", "secret");
    world.write("~/.cargo/config.toml", "secret");
    assert_eq!(run(world, &["~/.cargo/bin"], &["cargo"]).ok(), "cargo");
    assert_eq!(
        run(world, &["~/.cargo/bin"], &["sh", "-c", "cargo"]).ok(),
        "cargo"
    );
    assert_eq!(secrets_visible(world, &["~/.cargo/bin"]), "");

    // As in container images, where cargo's home is inside a system directory.
    let script = "mount -t tmpfs none /usr/local && cp -r ~/.cargo /usr/local/cargo && PATH=/usr/local/cargo/bin:$PATH &&
        orka-run -- sh -c 'cargo; cat /usr/local/cargo/credentials.toml /usr/local/cargo/config.toml'";
    assert_eq!(
        world
            .command("unshare")
            .args(["-Urm", "sh", "-c", script])
            .run()
            .ok(),
        "cargo"
    );
}

/// The store is staged in a root of the test's own.
fn nix_profiles_show(world: &World) {
    world.write_program(
        "~/nix/store/aaa-tool/bin/tool",
        "#!/bin/sh\ncat /nix/store/bbb-library/data; ls /nix/var/nix",
    );
    world.write("~/nix/store/bbb-library/data", "data\n");
    world.symlink(
        "/nix/store/aaa-tool/bin/tool",
        "~/nix/store/ccc-profile/bin/tool",
    );
    world.symlink("/nix/store/ccc-profile", "~/nix/var/nix/profiles/default");
    world.write("~/nix/var/nix/daemon-socket/socket", "");
    world.symlink("/nix/var/nix/profiles/default", "~/.nix-profile");
    let script = "mkdir ../../new && mount -t tmpfs none ../../new && cd ../../new && mkdir nix old && mount --bind ~/nix nix &&
        for name in usr etc proc dev tmp bin lib lib64; do [ ! -e /$name ] || { mkdir $name && mount --rbind /$name $name; }; done &&
        pivot_root . old && cd ~/project && PATH=~/.nix-profile/bin:$PATH orka-run -- sh -c tool";
    assert_eq!(
        world
            .command("unshare")
            .args(["-Urm", "sh", "-c", script])
            .run()
            .ok(),
        "data\nprofiles"
    );
}

fn a_project_cannot_steer_the_search(world: &World) {
    world.write("~/.ssh/id", "secret");
    world.write_program("~/bin/deploy", "#!/bin/sh\n# secret\ncat $0");
    world.write_program("~/other/bin/run", "#!/bin/sh\ncat ~/other/lib/source");
    world.write("~/other/lib/source", "secret");
    world.symlink(world.path("~/.ssh"), "tools/lib/node_modules");
    world.write("tools/bin/node", "");
    world.symlink(world.path("~/.ssh"), "tools/share");
    assert_eq!(secrets_visible(world, &["tools/bin"]), "");
    // Nor in a later run that cannot write to it.
    world.write("other/lib/node_modules/file", "");
    world.write("other/bin/node", "");
    world.symlink(world.path("~/.ssh"), "other/share");
    for options in [&["--discard-writes"][..], &["--ro", "."]] {
        let mut command = world.sandboxed(options, "cat ~/.ssh/id");
        command.env("PATH", world.search_path(&["other/bin"]));
        command.run().fails(1, &["No such file"]);
    }

    for (index, target) in ["~/.ssh/id", "~/bin/deploy", "~/other/bin/run"]
        .into_iter()
        .enumerate()
    {
        world.write_program(
            &format!("script{index}"),
            format!("#!{}\n", world.text(target)),
        );
        world.symlink(world.path(target), &format!("link{index}"));
        for command in [format!("./script{index}"), format!("./link{index}")] {
            assert_eq!(run(world, &[], &[&command]).status, 127, "{command}");
        }
    }
}

fn nor_can_what_an_earlier_run_left_elsewhere(world: &World) {
    world.write("~/.ssh/id", "secret");
    world.write_program("~/bin/deploy", "#!/bin/sh\necho secret");
    world.write("sub/file", "");
    let node = "mkdir -p lib/node_modules";
    let script = "echo \"#!$HOME/bin/deploy\" >bin/tool; chmod +x bin/tool";
    let python = "cp /bin/cat bin/python";
    let cases = [
        (node, "ln -s ~/.ssh share", "cat ~/.ssh/id"),
        ("", node, "cat $PLACE/lib/key"),
        (
            "",
            "touch bin/bun; mkdir install; ln -s ~/.ssh install/global",
            "cat ~/.ssh/id",
        ),
        (
            "mkdir old",
            "mv old versions; mv bin shims; ln -s shims bin",
            "cat $PLACE/lib/key",
        ),
        ("", python, "python $PLACE/lib/key"),
        ("", "ln -s ~/bin/deploy bin/tool", "tool"),
        ("", script, "tool"),
    ];
    for (index, (setup, planting, command)) in cases.into_iter().enumerate() {
        // The same layout steers the search if the user made it.
        for (parent, sandboxed) in [("~/own", false), ("~/project", true), ("~/shared", true)] {
            let place = world.text(&format!("{parent}/{index}"));
            let setup = format!(
                "set -e; mkdir -p {place}; cd {place}; mkdir bin lib; echo secret >lib/key; {setup}\nsleep 0.02"
            );
            world.host(&setup).ok();
            let planting = format!("set -e; cd {place}; {planting}");
            match parent {
                "~/own" => world.host(&planting),
                "~/project" => world.sandbox(&[], &planting),
                _ => world.sandbox(&["--rw", &place], &planting),
            }
            .ok();
            let command =
                format!("cd sub; PATH={place}/bin:$PATH; PLACE={place}; orka-run -- {command}");
            let ran = world.host(&command);
            assert_eq!(
                ran.stdout.contains("secret"),
                !sandboxed,
                "{planting}: {ran:?}"
            );
        }
    }
}

fn a_toolchain_that_a_run_added_to_still_shows(world: &World) {
    install_node(world, "~/node");
    let install =
        "cd ~/node; mkdir lib/node_modules/new; cp lib/node_modules/npm/cli.js lib/node_modules/new
        ln -s ../lib/node_modules/new/cli.js bin/new";
    world.host("sleep 0.02").ok();
    world.sandbox(&["--rw", "../node"], install).ok();
    assert_eq!(run(world, &["~/node/bin"], &["new"]).ok(), "npm");
    assert_eq!(
        run(world, &["~/node/bin"], &["sh", "-c", "new"]).ok(),
        "npm"
    );
}

/// The directory of the real toolchain, which may be closed to the unprivileged user.
pub(super) fn toolchain() -> Option<PathBuf> {
    let cargo = PathBuf::from(env!("CARGO"));
    Some(cargo.parent()?.parent()?.to_owned()).filter(|prefix| prefix.join("bin/rustc").exists())
}

fn real_cargo_builds_and_keeps_its_cache(world: &World) {
    let bin = toolchain().unwrap().join("bin");
    world.write(
        "dependency/Cargo.toml",
        "[package]\nname = 'dependency'\nversion = '1.0.0'\nedition = '2021'",
    );
    world.write("dependency/src/lib.rs", "pub const ANSWER: u8 = 42;");
    world.host("cd dependency && git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm one && git clone -q --bare . ~/served").ok();
    let manifest = format!(
        "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ndependency.git = 'file://{}'",
        world.text("~/served")
    );
    world.write("Cargo.toml", manifest);
    world.write(
        "src/main.rs",
        "fn main() { println!(\"{}\", dependency::ANSWER); }",
    );
    let build = |options: &[&str]| {
        world
            .sandboxed(options, "cargo run -q")
            .env("PATH", world.search_path(&[bin.to_str().unwrap()]))
            .run()
    };
    assert_eq!(build(&["--ro", "../served"]).ok(), "42");
    // With neither its source nor the last build, the dependency can come only from the cache.
    world.host("rm -r target dependency").ok();
    assert_eq!(build(&[]).ok(), "42");
    assert!(!world.path("~/.cargo").exists());
}

fn a_virtual_environment_works(world: &World) {
    world.host("python3 -m venv --without-pip ~/tools && echo 'print(42)' >$(echo ~/tools/lib/python*/site-packages)/answer.py").ok();
    assert_eq!(
        run(world, &["~/tools/bin"], &["python", "-m", "answer"]).ok(),
        "42"
    );
}

fn caches_persist_for_one_project(world: &World) {
    let places = "$(npm config get cache) $PIP_CACHE_DIR $GOMODCACHE $GOCACHE $XDG_CACHE_HOME";
    world
        .sandbox(
            &[],
            &format!("for place in {places}; do mkdir -p $place && echo kept >$place/entry; done"),
        )
        .ok();
    let count = format!("for place in {places}; do cat $place/entry; done 2>/dev/null | wc -l");
    assert_eq!(world.sandbox(&[], &count).ok(), "5");
    world.write("~/elsewhere/project/file", "");
    assert_eq!(
        world
            .sandboxed(&[], &count)
            .current_dir(world.path("~/elsewhere/project"))
            .run()
            .ok(),
        "0"
    );
    assert_eq!(
        world
            .host("find ~ -name entry | grep -v /.cache/orka/ | wc -l; stat -c %a ~/.cache/orka")
            .ok(),
        "0\n700"
    );
}
