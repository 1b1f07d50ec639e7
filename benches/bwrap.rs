//! The bubblewrap interface against bubblewrap, with the same arguments.

use std::fs::File;
use std::io::Seek;
use std::os::fd::AsRawFd;
use std::time::Duration;

use crate::cases;
use crate::measure::{Contender, LONG_TIME, USUAL_TIME, compare_for};
use crate::support::needs::{BWRAP, Need, PODMAN_PROFILE, find_program};
use crate::support::{Case, Run, World};
use crate::workloads::{LIBSECCOMP, agent_layout, inheritable, masks, podman_filter};

pub fn cases() -> Vec<Case> {
    let cases = cases![
        agent,
        whole_root,
        masked_files,
        other_shapes
            .needs(LIBSECCOMP)
            .needs(Need::File(PODMAN_PROFILE))
    ];
    cases
        .into_iter()
        .map(|case| case.needs(BWRAP).user_only().seconds(600))
        .collect()
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

/// Times `true` under `options`, once both programs have given `expected` for the script `proof`.
/// `input` is a file that the options read.
fn against_bubblewrap(
    world: &World,
    time: Duration,
    title: &str,
    options: &[String],
    (proof, expected): (&str, &str),
    input: Option<&File>,
) {
    let rewind = || {
        input
            .into_iter()
            .for_each(|mut file| file.rewind().unwrap())
    };
    let contenders = [
        ("orka-run", world.programs.join("orka-run")),
        ("bwrap", find_program("bwrap").unwrap()),
    ]
    .map(|(label, program)| {
        rewind();
        assert_eq!(
            world
                .command(&program)
                .args(options)
                .args(["sh", "-c", proof])
                .run()
                .ok(),
            expected,
            "{label}"
        );
        let mut command = world.command(&program);
        command.args(options).arg("true");
        Contender::new(label, [command]).preparing(rewind)
    });
    compare_for(time, title, contenders.into());
}

const CONFINED: (&str, &str) = ("test -e /var || echo $$", "2");

fn agent(world: &World) {
    against_bubblewrap(
        world,
        LONG_TIME,
        "The agent layout",
        &agent_layout(world),
        CONFINED,
        None,
    );
}

const WHOLE_ROOT: &str = "--ro-bind / / --dev /dev --proc /proc --unshare-pid --unshare-net";

fn whole_root(world: &World) {
    let proof = ("test -w . || echo $$; grep -c : /proc/net/dev", "2\n1");
    against_bubblewrap(
        world,
        USUAL_TIME,
        "The whole root read-only, new PID and network namespaces",
        &words(WHOLE_ROOT),
        proof,
        None,
    );
}

fn masked_files(world: &World) {
    for count in [100, 1000] {
        let files: Vec<String> = (0..count)
            .map(|index| format!("d{}/secret{index}", index / 10))
            .collect();
        files.iter().for_each(|file| world.write(file, "secret"));
        for (layout, options) in [
            ("agent layout", agent_layout(world)),
            ("whole root", words(WHOLE_ROOT)),
        ] {
            let options = [options, masks(world, &files)].concat();
            against_bubblewrap(
                world,
                USUAL_TIME,
                &format!("The {layout} with {count} masked files"),
                &options,
                ("cat d*/*; echo $$", "2"),
                None,
            );
        }
    }
}

/// Shapes in which bubblewrap does little, or spends its time in the kernel as we must.
fn other_shapes(world: &World) {
    against_bubblewrap(
        world,
        USUAL_TIME,
        "One bind, no init",
        &words("--dev-bind / /"),
        ("echo ran", "ran"),
        None,
    );

    let filter = podman_filter(world);
    let options = [
        agent_layout(world),
        words(&format!("--seccomp {}", filter.as_raw_fd())),
    ]
    .concat();
    against_bubblewrap(
        world,
        USUAL_TIME,
        "The agent layout with Podman's filter",
        &options,
        ("grep -c 'Seccomp:.2' /proc/self/status", "1"),
        Some(&filter),
    );

    let nodes: String = (0..1000)
        .map(|index| format!(" --dir /d/{index} --symlink x /l/{index} --setenv V{index} x"))
        .collect();
    let options = [agent_layout(world), words(&nodes)].concat();
    against_bubblewrap(
        world,
        USUAL_TIME,
        "1,000 directories, links and variables",
        &options,
        ("ls /l | wc -l", "1000"),
        None,
    );

    world.write("large", vec![1; 64 << 20]);
    let large = inheritable(world, "large");
    let options = [
        agent_layout(world),
        words(&format!("--ro-bind-data {} /data", large.as_raw_fd())),
    ]
    .concat();
    against_bubblewrap(
        world,
        USUAL_TIME,
        "64 MiB through --ro-bind-data",
        &options,
        ("wc -c </data", "67108864"),
        Some(&large),
    );
}
