//! Choosing the interface, and the words that callers look for.

use super::Side::Ours;
use super::script;
use crate::cases;
use crate::support::needs::STRACE;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        a_bwrap_option_first_picks_the_interface,
        a_mix_names_the_equivalent,
        nothing_is_added_unasked,
        callers_find_their_words.needs(STRACE),
        a_setuid_copy_refuses_to_run.root_only(),
        a_callers_ambient_capability_is_dropped.root_only(),
    ]
}

fn a_bwrap_option_first_picks_the_interface(world: &World) {
    assert_eq!(world.host("orka-run --ro-bind / / echo ran").ok(), "ran");
    assert_eq!(
        script(world, Ours, "bwrap --version").run().ok(),
        "bubblewrap 0.12.0"
    );
    // Codex follows the link, and reads the help under the program's own name.
    let help = world.host("orka-run --help").ok();
    assert!(
        ["--as-pid-1", "--perms", "--argv0", "--ro-bind-fd"]
            .iter()
            .all(|option| help.contains(option)),
        "{help}"
    );
}

fn a_mix_names_the_equivalent(world: &World) {
    world
        .host("orka-run --unshare-all --ro /usr -- true")
        .fails(1, &["Unknown option --ro", "use --ro-bind"]);
    world
        .host("orka-run --unshare-all --timeout=1 -- true")
        .fails(1, &["--timeout", "no equivalent"]);
    world
        .host("orka-run --ro /usr --chdir /usr -- true")
        .fails(125, &["--chdir is a bwrap option", "use --workdir"]);
    world
        .host("orka-run --ro /usr --unshare-all -- true")
        .fails(125, &["--unshare-all is a bwrap option"]);
}

fn nothing_is_added_unasked(world: &World) {
    world.write(".env", "secret\n");
    world.write(".orkashadow", ".env\n");
    let text = "bwrap --bind / / sh -c 'cat .env; grep Seccomp: /proc/self/status; unshare -Urm mount -t tmpfs none /tmp'";
    assert_eq!(script(world, Ours, text).run().ok(), "secret\nSeccomp:\t0");
}

fn callers_find_their_words(world: &World) {
    let failing = |injection: &str| {
        script(
            world,
            Ours,
            &format!("strace -fo/dev/null -einject={injection} bwrap $HOST --unshare-all true"),
        )
        .run()
    };
    failing("clone:error=EPERM").fails(1, &["bwrap: No permissions to create a new namespace"]);
    failing("ioctl:error=EPERM").fails(
        1,
        &["bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted\n"],
    );
    failing("openat2:error=EACCES").fails(1, &["bwrap: setting up uid map: Permission denied\n"]);
    // glycin would run unsandboxed on a word about namespaces.
    assert_eq!(
        failing("clone:error=EAGAIN").stderr,
        "bwrap: Can't fork: Resource temporarily unavailable\n"
    );

    script(world, Ours, "bwrap $HOST --info-fd 9 true")
        .run()
        .fails(1, &["Write to info_fd: Bad file descriptor\n"]);

    let masked_proc = "unshare -Urm sh -c \"mount --bind /dev/null /proc/version && bwrap $HOST --unshare-all --proc /proc true\"";
    script(world, Ours, masked_proc).run().fails(
        1,
        &["bwrap: Can't mount proc on /newroot/proc: Operation not permitted\n"],
    );
}

fn a_setuid_copy_refuses_to_run(world: &World) {
    let text = "mount -t tmpfs none . && cd $PWD && install -m4755 $(command -v orka-run) . &&
        setpriv --reuid 1 --regid 1 --clear-groups ./orka-run --bind / / id";
    world
        .command("unshare")
        .args(["-m", "sh", "-c", text])
        .run()
        .fails(125, &["setuid"]);
}

fn a_callers_ambient_capability_is_dropped(world: &World) {
    world.host("mkdir -m 700 closed && touch closed/file").ok();
    let capability = "+dac_read_search";
    let caller = format!(
        "setpriv --reuid 54321 --regid 54321 --clear-groups --inh-caps {capability} --ambient-caps {capability}"
    );
    let call = |command: &str| world.host(&format!("{caller} {command}"));
    let sets = "grep -cE '^Cap(Inh|Prm|Eff|Amb):.0*$' /proc/self/status";
    assert_eq!(call("ls closed").ok(), "file");
    assert_eq!(call(&format!("orka-run --ro-bind / / {sets}")).ok(), "4");
    // Set-up does not use it either.
    call(&format!(
        "orka-run --bind {} /file true",
        world.text("closed/file")
    ))
    .fails(1, &["Permission denied"]);
}
