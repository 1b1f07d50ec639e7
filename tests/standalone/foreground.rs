//! The terminal's foreground group is handed back, in every interface.

use crate::cases;
use crate::oci::bundle::Bundle;
use crate::support::needs::Need;
use crate::support::{Case, Terminal, World};

const BASH: Need = Need::Program("bash");
const SHELL: &str = "env PS1='<inner>' bash --norc --noediting -i";
const BWRAP: &str = "orka-run --dev-bind / / --unshare-pid";

pub fn cases() -> Vec<Case> {
    cases![
        a_script_goes_on_after_an_interactive_shell.needs(BASH),
        a_script_goes_on_after_a_container.needs(Need::Program("busybox")),
        a_job_in_the_background_leaves_the_terminal_alone.needs(BASH),
    ]
}

/// Starts a script that runs `command` and then reads the terminal, as a job of the user's shell.
fn start_script(world: &World, command: &str) -> Terminal {
    let script = format!("{command}\necho ended with $?\nread line\necho got $line\n");
    world.write("script", script);
    let shell = "exec env PS1='<outer>' bash --norc --noediting -i";
    let mut terminal = Terminal::start(world.shell(shell));
    terminal.expect("<outer>");
    terminal.type_text("sh script\n");
    terminal
}

fn assert_reads_on(mut terminal: Terminal, status: u8) {
    terminal.expect(&format!("ended with {status}"));
    terminal.type_text("text\n");
    let rest = terminal.expect("<outer>");
    assert!(rest.contains("got text"), "{rest}");
}

fn a_script_goes_on_after_an_interactive_shell(world: &World) {
    // Without a launcher, a shell that is killed leaves the script in the background.
    let mut terminal = start_script(world, SHELL);
    terminal.expect("<inner>");
    terminal.type_text("kill -KILL $$\n");
    assert!(terminal.expect("<outer>").contains("Stopped"));

    for (launcher, keys, status) in [
        ("orka-run --", "exit 3\n", 3),
        ("orka-run --", "kill -KILL $$\n", 137),
        ("orka-run --timeout 2 --", "sleep 60\n", 124),
        (BWRAP, "exit 3\n", 3),
        (BWRAP, "sh -c 'kill -KILL $PPID; exec sleep 3'\n", 137),
        ("orka-run --dev-bind / /", "kill -KILL $$\n", 137),
    ] {
        let mut terminal = start_script(world, &format!("{launcher} {SHELL}"));
        terminal.expect("<inner>");
        terminal.type_text(keys);
        assert_reads_on(terminal, status);
    }
}

fn a_script_goes_on_after_a_container(world: &World) {
    Bundle::new(world).script("PS1='<inner>' exec sh -i").save();
    let mut terminal = start_script(world, "orka-run --root state run shell");
    terminal.expect("<inner>");
    terminal.type_text("exit 3\n");
    assert_reads_on(terminal, 3);
}

fn a_job_in_the_background_leaves_the_terminal_alone(world: &World) {
    world.host("mkfifo go").ok();
    let command = "orka-run -- sh -c 'echo ready; read line <go'";
    let mut terminal = start_script(world, command);
    terminal.expect("ready");
    terminal.type_text("\x1a");
    terminal.expect("Stopped");
    terminal.type_text("bg; echo >go\n");
    terminal.expect("ended with 0");
    terminal.type_text("echo still $((6 * 7))\n");
    terminal.expect("still 42");
}
