//! `orka-run -- COMMAND` against bwrap on the same work.

use std::io::Seek;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use crate::cases;
use crate::measure::{Contender, compare};
use crate::support::needs::{BWRAP, GIT, Need, PODMAN_PROFILE, find_program};
use crate::support::{Case, Run, World};
use crate::workloads::{LIBSECCOMP, agent_layout, masks, podman_filter};

pub fn cases() -> Vec<Case> {
    let start_up = cases![small_project, small_repository.needs(GIT)];
    let start_up = start_up.into_iter().map(|case| {
        case.needs(BWRAP)
            .needs(LIBSECCOMP)
            .needs(Need::File(PODMAN_PROFILE))
    });
    start_up
        .chain(cases![large_tree, many_matches, watching])
        .map(Case::user_only)
        .collect()
}

/// 30 files, three patterns, one match.
pub fn make_project(world: &World) {
    for index in 0..28 {
        world.write(
            format!(
                "{}/file{index}.rs",
                ["src", "src/parser", "tests", "docs"][index % 4]
            ),
            "text",
        );
    }
    world.write(".env", "secret");
    world.write(".orkashadow", ".env\n*.pem\nsecrets/\n");
}

fn small_project(world: &World) {
    make_project(world);
    against_bwrap(world, "`true` in a 30-file project");
}

fn small_repository(world: &World) {
    make_project(world);
    world.host("echo .env >.gitignore && git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm one").ok();
    against_bwrap(world, "`true` in the same project as a git repository");
}

fn against_bwrap(world: &World, title: &str) {
    let filter = podman_filter(world);
    let rewind = || (&filter).rewind().unwrap();
    let bwrap = |extra: &[&str]| {
        let mut command = world.command(find_program("bwrap").unwrap());
        command
            .args(agent_layout(world))
            .args(masks(world, &[".env".to_owned()]))
            .args(extra);
        command
    };
    let filter_number = filter.as_raw_fd().to_string();
    let proof =
        "cat .env; echo $$; grep Seccomp: /proc/self/status; test -e /var/lib || echo confined";
    assert_eq!(world.sandbox(&[], proof).ok(), "2\nSeccomp:\t2\nconfined");
    assert_eq!(
        bwrap(&["--seccomp", &filter_number, "sh", "-c", proof])
            .run()
            .ok(),
        "2\nSeccomp:\t2\nconfined"
    );
    assert_eq!(
        bwrap(&["sh", "-c", proof]).run().ok(),
        "2\nSeccomp:\t0\nconfined"
    );

    let contenders = vec![
        Contender::new("orka-run, all layers", [world.orka_run(&["--", "true"])]),
        Contender::new(
            "bwrap with Podman's seccomp profile",
            [bwrap(&["--seccomp", &filter_number, "true"])],
        )
        .preparing(rewind),
        Contender::new("bwrap with no filter", [bwrap(&["true"])]),
        Contender::new(
            "`true` alone",
            [world.command(find_program("true").unwrap())],
        ),
    ];
    compare(title, contenders);
}

fn large_tree(world: &World) {
    for index in 0..100_000 {
        let directory = index / 10;
        world.write(
            format!(
                "package{}/module{}/file{index}.js",
                directory / 50,
                directory % 50
            ),
            "",
        );
    }
    world.write("package7/module7/.env", "secret");
    world.write(".orkashadow", ".env\n*.pem\nsecrets/\n");
    assert_eq!(world.sandbox(&[], "cat package7/module7/.env").ok(), "");
    let mut find = world.command(find_program("find").unwrap());
    assert_eq!(
        find.args([".", "-name", ".env"]).run().ok(),
        "./package7/module7/.env"
    );
    find.stdout(std::process::Stdio::null());
    let contenders = vec![
        Contender::new("orka-run", [world.orka_run(&["--", "true"])]),
        Contender::new("`find . -name .env`", [find]),
    ];
    compare(
        "`true` among 100,000 files in 10,000 directories",
        contenders,
    );
}

fn many_matches(world: &World) {
    let inputs = [
        ("ten", "d0/", 10),
        ("scattered", "*.key", 10_000),
        ("directory", "/d*/", 10_000),
    ];
    let contenders = inputs.map(|(name, pattern, count)| {
        (0..count).for_each(|index| {
            world.write(format!("{name}/d{}/{index}.key", index / 1000), "secret")
        });
        let run = |words: &[&str]| {
            let mut command = world.orka_run(&[&["--shadow", pattern, "--"], words].concat());
            command.current_dir(world.path(name));
            command
        };
        assert_eq!(run(&["grep", "-rq", "secret", "."]).run().status, 1);
        run(&["true"])
    });
    let labels = [
        "10 files in one shadowed directory",
        "10,000 shadowed files",
        "10,000 files in 10 shadowed directories",
    ];
    compare(
        "`true` with many shadows",
        labels
            .into_iter()
            .zip(contenders)
            .map(|(label, command)| Contender::new(label, [command]))
            .collect(),
    );
}

/// What the watch adds to a run, and how long a file that is saved by rename stays readable.
fn watching(world: &World) {
    world.write(".env", "secret");
    let sleep = |options: &[&str]| [world.orka_run(&[options, &["--", "sleep", "0.02"]].concat())];
    let contenders = vec![
        Contender::new("no patterns, no watch", sleep(&[])),
        Contender::new("a shadow, watched", sleep(&["--shadow", ".env"])),
    ];
    compare("`sleep 0.02`", contenders);

    let mut running = world
        .sandboxed(&["--shadow", ".env"], "echo ready; cat")
        .start();
    running.line();
    let child_of = |pid: &str| {
        world
            .host(&format!("cut -d' ' -f1 /proc/{pid}/task/{pid}/children"))
            .ok()
    };
    let command = child_of(&child_of(&running.pid().to_string()));
    let seen_inside = format!("/proc/{command}/root{}", world.text(".env"));
    let mut windows: Vec<Duration> = (0..500)
        .map(|_| {
            std::thread::sleep(Duration::from_millis(10));
            world.write("draft", "secret");
            let start = Instant::now();
            std::fs::rename(world.path("draft"), world.path(".env")).unwrap();
            while std::fs::metadata(&seen_inside).unwrap().len() > 0 {}
            start.elapsed()
        })
        .collect();
    running.finish().ok();
    windows.sort_unstable();
    println!(
        "From a save to the new mask: median {:.2?}, p95 {:.2?}, worst of 500 {:.2?}\n",
        windows[250], windows[475], windows[499]
    );
}
