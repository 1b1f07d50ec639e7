//! `orka exec` on a terminal, as a job of an interactive shell.

use super::{ask, has, orka, start};
use crate::cases;
use crate::support::needs::{Need, PYTHON};
use crate::support::{Case, Terminal, World, eventually};

pub fn cases() -> Vec<Case> {
    let all = cases![
        it_has_a_terminal_like_the_users,
        ctrl_c_arrives_once.needs(PYTHON),
        a_job_stops_and_continues,
        a_shell_inside_has_job_control,
        a_pipeline_keeps_its_keys_until_the_command_reads,
        the_sandbox_does_not_keep_the_users_terminal,
        closing_the_terminal_ends_the_command,
    ];
    let prepare = |case: Case| case.user_only().needs(Need::Program("bash"));
    all.into_iter().map(prepare).collect()
}

fn interactive_bash(world: &World) -> Terminal {
    let script = "exec env PS1='<host>' TERM=joiners bash --norc --noediting -i";
    let mut terminal = Terminal::start(world.shell(script));
    terminal.expect("<host>");
    terminal
}

/// Types `line`, and returns all that is shown after its echo, up to the next prompt.
fn enter(terminal: &mut Terminal, line: &str) -> String {
    terminal.type_text(&format!("{line}\n"));
    terminal.expect("\r\n");
    terminal.expect("<host>").replace("<host>", "")
}

fn it_has_a_terminal_like_the_users(world: &World) {
    let _sandbox = start(world, &["--env", "TERM=first"]);
    let mut terminal = interactive_bash(world);
    terminal.resize(22, 88);
    let settings = enter(&mut terminal, "stty erase ^H; stty -g");
    assert_eq!(enter(&mut terminal, "orka exec -- stty -g"), settings);
    world.write("job", "echo $TERM >$(tty); stty size >/dev/tty; stty raw");
    assert_eq!(
        enter(&mut terminal, "orka exec -- sh job"),
        "joiners\r\n22 88\r\n"
    );
    // Not bash, which could put the settings back itself.
    assert_eq!(
        enter(&mut terminal, "sh -c 'orka exec -- stty raw; stty -g'"),
        settings
    );

    world.write(
        "job",
        "[ -t 0 ] && [ -t 2 ] && [ ! -t 1 ] && echo yes >&2; echo text",
    );
    assert_eq!(enter(&mut terminal, "orka exec -- sh job >file"), "yes\r\n");
    assert_eq!(world.read("file"), "text\n");

    world.write(
        "job",
        "trap 'stty size; exit' WINCH; echo ready; sleep 1000 & wait",
    );
    terminal.type_text("orka exec -- sh job\n");
    terminal.expect("ready");
    terminal.resize(33, 111);
    terminal.expect("33 111");
}

fn ctrl_c_arrives_once(world: &World) {
    let _sandbox = start(world, &[]);
    // In the second, the user's terminal is not attached, and makes the signal itself.
    for redirection in ["", "</dev/null"] {
        world.write("logger.py", Terminal::SIGNAL_LOGGER);
        let script = format!("exec orka exec -- python3 logger.py {redirection}");
        let mut terminal = Terminal::start(world.shell(&script));
        terminal.expect("ready");
        for size in 1..20 {
            terminal.type_text("\x03");
            terminal.expect("SIGINT");
            terminal.resize(size, size);
            assert!(!terminal.expect("SIGWINCH").contains("SIGINT"));
        }
    }
}

/// By Ctrl-Z; by the command's own hand, as editors do it; and by reading in the background.
fn a_job_stops_and_continues(world: &World) {
    let _sandbox = start(world, &[]);
    world.write("job", "echo ready; $1; read line; echo got $line; exit 9");
    let mut terminal = interactive_bash(world);
    for (line, keys) in [
        ("orka exec -- sh job true", "\x1a"),
        ("sh -c 'orka exec -- sh job true; exit $?'", "\x1a"),
        ("orka exec -- sh job 'kill -TSTP 0'", ""),
        ("orka exec -- sh job true & wait", ""),
    ] {
        terminal.type_text(&format!("{line}\n"));
        terminal.expect("ready");
        terminal.type_text(keys);
        terminal.expect("Stopped");
        terminal.expect("<host>");
        terminal.type_text("fg; echo status $?\n");
        terminal.expect("sh job");
        terminal.type_text("text\n");
        terminal.expect("got text");
        terminal.expect("status 9");
        terminal.expect("<host>");
    }
    // No shell could continue this one, so it goes on.
    let mut command = orka(world, "exec -- sh job");
    command.arg("kill -TSTP 0");
    let mut terminal = Terminal::start(command);
    terminal.expect("ready");
    terminal.type_text("text\n");
    terminal.expect("got text");
}

fn a_shell_inside_has_job_control(world: &World) {
    let _sandbox = start(world, &[]);
    let mut terminal = interactive_bash(world);
    terminal.type_text("orka exec -- env PS1='<in'side'>' bash --norc --noediting -i\n");
    terminal.expect("<inside>");
    terminal.type_text("sh -c 'echo $((6*7)); exec sleep 1000'\n");
    terminal.expect("42");
    terminal.type_text("\x1a");
    terminal.expect("Stopped");
    terminal.expect("<inside>");
    terminal.type_text("kill -KILL %1; exec sh -c 'exit 4'\n");
    terminal.expect("<host>");
    assert_eq!(enter(&mut terminal, "echo $?"), "4\r\n");
}

fn a_pipeline_keeps_its_keys_until_the_command_reads(world: &World) {
    let _sandbox = start(world, &[]);
    world.write(
        "job",
        "echo ready; until [ -e go ]; do sleep 0.01; done; read line; echo job got $line",
    );
    world.write(
        "pager",
        "head -n 1; read line </dev/tty; echo pager got $line; touch go; cat",
    );
    let mut terminal = interactive_bash(world);
    terminal.type_text("orka exec -- sh job | sh pager\n");
    terminal.expect("ready");
    terminal.type_text("one\n");
    terminal.expect("pager got one");
    terminal.type_text("two\n");
    terminal.expect("job got two");
}

fn the_sandbox_does_not_keep_the_users_terminal(world: &World) {
    let mut sandbox = start(world, &[]);
    world.write(
        "stay",
        "mkfifo /tmp/go; exec 3<&0; (read go </tmp/go; echo late; cat <&3 >/tmp/read; touch /tmp/done) &",
    );
    let mut terminal = interactive_bash(world);
    assert_eq!(enter(&mut terminal, "orka exec -- sh stay"), "");
    ask(&mut sandbox, "echo >/tmp/go");
    eventually("it had tried", || has(&mut sandbox, "/tmp/done"));
    assert_eq!(
        enter(&mut terminal, "echo for the host"),
        "for the host\r\n"
    );
    assert_eq!(ask(&mut sandbox, "cat /tmp/read"), "");
}

fn closing_the_terminal_ends_the_command(world: &World) {
    let mut sandbox = start(world, &[]);
    world.write(
        "job",
        "trap 'touch /tmp/hung-up; exit' HUP; echo ready; sleep 1000 & wait",
    );
    let mut terminal = interactive_bash(world);
    terminal.type_text("orka exec -- sh job\n");
    terminal.expect("ready");
    drop(terminal);
    eventually("it was hung up", || has(&mut sandbox, "/tmp/hung-up"));
}
