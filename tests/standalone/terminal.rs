//! A sandbox on a terminal: no injection, and everything else as usual.

use crate::cases;
use crate::support::needs::{Need, PODMAN_PROFILE, PYTHON};
use crate::support::{Case, Terminal, World};

pub fn cases() -> Vec<Case> {
    let can_inject = Need::Condition("TIOCSTI, or root", || {
        let setting = std::fs::read_to_string("/proc/sys/dev/tty/legacy_tiocsti");
        rustix::process::geteuid().is_root()
            || setting.map_or(true, |setting| setting.trim() == "1")
    });
    cases![
        input_cannot_be_injected
            .needs(PYTHON)
            .needs(can_inject)
            .needs(Need::File(PODMAN_PROFILE)),
        the_terminal_has_a_name,
        ctrl_c_arrives_once.needs(PYTHON),
        a_resize_arrives,
        a_job_stops_and_continues.needs(Need::Program("bash")),
        a_shell_inside_has_job_control.needs(Need::Program("bash")),
    ]
}

fn input_cannot_be_injected(world: &World) {
    // The kernel ignores the upper half of the request, so a filter must too.
    world.write(
        "inject.py",
        format!(
            "import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
def attempt(request):
    done = libc.syscall({}, 0, ctypes.c_ulong(request), b'#') == 0
    return 'done' if done else errno.errorcode[ctypes.get_errno()]
print('result', attempt(0x5412), attempt(0x5412 + (1 << 32)), attempt(0x541C), 'end')",
            libc::SYS_ioctl
        ),
    );
    let result = |launcher: &str| {
        Terminal::start(world.shell(&format!("{launcher} python3 inject.py"))).expect("end")
    };
    let unprotected = result("");
    // A kernel with TIOCSTI turned off for users says EIO, which the filter never does.
    assert!(
        unprotected.contains("done done ENOTTY")
            || (!world.is_root() && unprotected.contains("EIO EIO")),
        "{unprotected}"
    );
    for profile in ["default", "minimal", PODMAN_PROFILE] {
        assert!(
            result(&format!("orka-run --seccomp-profile {profile} --"))
                .contains("result EPERM EPERM EPERM")
        );
    }
}

fn the_terminal_has_a_name(world: &World) {
    let mut terminal = Terminal::start(world.sandboxed(
        &[],
        "echo one >$(tty) && echo two >/dev/tty && echo three >/dev/stderr",
    ));
    assert_eq!(terminal.expect("three"), "one\r\ntwo\r\nthree");
}

fn ctrl_c_arrives_once(world: &World) {
    Terminal::start(world.orka_run(&["--", "python3", "-c", Terminal::SIGNAL_LOGGER]))
        .assert_ctrl_c_arrives_once();
}

fn a_resize_arrives(world: &World) {
    let mut terminal = Terminal::start(world.sandboxed(
        &[],
        "trap 'stty size; exit' WINCH; echo ready; sleep 1000 & wait",
    ));
    terminal.expect("ready");
    terminal.resize(33, 111);
    terminal.expect("33 111");
}

fn interactive_bash(world: &World, launcher: &str) -> Terminal {
    let mut terminal = Terminal::start(world.shell(&format!(
        "exec {launcher} env PS1='<prompt>' bash --norc --noediting -i"
    )));
    terminal.expect("<prompt>");
    terminal
}

/// By Ctrl-Z; by the command's own hand, as editors do it; and by reading in the background.
fn a_job_stops_and_continues(world: &World) {
    world.write("job", "echo ready; $1; read line; echo got $line; exit 9");
    let mut terminal = interactive_bash(world, "");
    for (arguments, keys) in [
        ("true", "\x1a"),
        ("'kill -TSTP 0'", ""),
        ("true & wait", ""),
    ] {
        terminal.type_text(&format!("orka-run -- sh job {arguments}\n"));
        terminal.expect("ready");
        terminal.type_text(keys);
        terminal.expect("Stopped");
        terminal.expect("<prompt>");
        terminal.type_text("fg; echo status $?\n");
        terminal.expect("sh job");
        terminal.type_text("text\n");
        terminal.expect("got text");
        terminal.expect("status 9");
        terminal.expect("<prompt>");
    }
}

fn a_shell_inside_has_job_control(world: &World) {
    let mut terminal = interactive_bash(world, "orka-run --");
    terminal.type_text("sh -c 'echo $((6*7)); exec sleep 1000'\n");
    terminal.expect("42");
    terminal.type_text("\x1a");
    terminal.expect("Stopped");
    terminal.type_text("kill -KILL %1; wait; echo $((7*7))\n");
    terminal.expect("49");
}
