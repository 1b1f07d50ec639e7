//! `orka-run -- COMMAND` against bwrap on the same work.

use std::io::Seek;
use std::os::fd::AsRawFd;

use crate::cases;
use crate::measure::{Contender, LONG_TIME, compare_for};
use crate::peers::Peers;
use crate::support::needs::{BWRAP, GIT, Need, PODMAN_PROFILE, find_program};
use crate::support::{Case, Run, World};
use crate::workloads::{LIBSECCOMP, agent_layout, masks, podman_filter};

pub fn cases() -> Vec<Case> {
    let start_up = cases![small_project, small_repository.needs(GIT)];
    let start_up = start_up.into_iter().map(|case| {
        case.seconds(300)
            .needs(BWRAP)
            .needs(LIBSECCOMP)
            .needs(Need::File(PODMAN_PROFILE))
    });
    start_up.map(Case::user_only).collect()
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
    against_bwrap(world, "`true` in a 30-file project", &[]);
}

/// The headline.
fn small_repository(world: &World) {
    make_project(world);
    world.host("echo .env >.gitignore && git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm one").ok();
    let install = "for number in $(seq 30); do cp /usr/bin/true ~/.local/bin/tool$number; done";
    world
        .host(&format!("mkdir -p ~/.local/bin && {install}"))
        .ok();
    against_bwrap(
        world,
        "`true` in the same project as a git repository, with 30 programs in the home",
        &["~/.local/bin"],
    );
}

/// Only orka-run has to show the programs in `own_directories`, which are first on its `PATH`.
fn against_bwrap(world: &World, title: &str, own_directories: &[&str]) {
    let ours = |words: &[&str]| {
        let mut command = world.orka_run(words);
        command.env("PATH", world.search_path(own_directories));
        command
    };
    if !own_directories.is_empty() {
        ours(&["--", "sh", "-c", "tool30"]).run().ok();
    }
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
        "cat .env; echo $$; grep Seccomp: /proc/self/status; test -e /var/log || echo confined";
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

    let peers = Peers::new(world);
    let mut contenders = vec![
        Contender::new(
            "orka-run, all layers, `--net host`",
            [ours(&["--net", "host", "--", "true"])],
        ),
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
    contenders.extend(peers.on_the_hosts_network());
    compare_for(LONG_TIME, title, contenders);

    // bwrap's namespace reaches nothing, so it does less than the default here.
    let interfaces = "grep -c : /proc/net/dev";
    assert_eq!(world.sandbox(&[], interfaces).ok(), "1");
    assert_eq!(
        bwrap(&["--unshare-net", "sh", "-c", interfaces]).run().ok(),
        "1"
    );
    let mut contenders = vec![
        Contender::new("orka-run, all layers", [ours(&["--", "true"])]),
        Contender::new(
            "bwrap with Podman's seccomp profile",
            [bwrap(&[
                "--unshare-net",
                "--seccomp",
                &filter_number,
                "true",
            ])],
        )
        .preparing(rewind),
        Contender::new("bwrap with no filter", [bwrap(&["--unshare-net", "true"])]),
    ];
    contenders.extend(peers.with_a_network_namespace());
    compare_for(
        LONG_TIME,
        &format!("{title}, with a network namespace"),
        contenders,
    );
}
