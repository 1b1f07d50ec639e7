//! A process's terminal, standard streams and other descriptors.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::bundle::Bundle;
use crate::cases;
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    cases![
        a_terminals_lines_reach_a_pipe_without_carriage_returns,
        exec_gets_a_terminal_in_a_user_namespace.root_only(),
        any_user_can_reopen_a_file_or_a_fifo.root_only(),
        preserved_descriptors_may_have_gaps,
        a_null_stream_is_the_containers_own,
    ]
}

fn a_terminals_lines_reach_a_pipe_without_carriage_returns(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.start("one");
    let script = "test -t 1 && echo a && echo b";
    assert_eq!(bundle.exec("-t one", script).stdout, "a\nb\n");
    assert_eq!(
        bundle
            .set("process.terminal", json!(true))
            .run(script)
            .stdout,
        "a\nb\n"
    );
}

fn exec_gets_a_terminal_in_a_user_namespace(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.in_user_namespace().start("one");
    for user in ["0", "1000"] {
        let script = "echo $(stat -c %u $(tty)) $(id -G) >$(tty)";
        assert_eq!(
            bundle.exec(&format!("-t -u {user} -g 9 one"), script).ok(),
            format!("{user} 0 9")
        );
    }
}

fn any_user_can_reopen_a_file_or_a_fifo(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.set("process.user.uid", json!(1000));
    let script = "echo a >/dev/stdout; echo b >/dev/stderr";
    for (id, owner) in [("plain", 1000), ("mapped", 101_000)] {
        bundle.start(id);
        bundle.script(script).save();
        for verb in ["run once".to_owned(), format!("exec {id} sh -c '{script}'")] {
            let call = format!(
                "rm -f file fifo; touch input; mkfifo fifo; cat fifo & \
                 orka-run --root state {verb} <input >file 2>fifo; wait; cat file"
            );
            assert_eq!(world.host(&call).ok(), "b\na", "{verb}");
            let owners = ["file", "input"].map(|name| world.path(name).metadata().unwrap().uid());
            assert_eq!(owners, [owner, 0]);
        }
        bundle.in_user_namespace();
    }
}

fn preserved_descriptors_may_have_gaps(world: &World) {
    let mut bundle = Bundle::new(world);
    world.write("given", "text\n");
    bundle.start("one");
    let script = "cat <&5; ls /proc/$$/fd; true";
    bundle.script(script).save();
    for verb in [
        "run --preserve-fds 3 once".to_owned(),
        format!("exec --preserve-fds 3 one sh -c '{script}'"),
    ] {
        let call = format!("orka-run --root state {verb} 3<&- 4<&- 5<given 6<given");
        assert_eq!(world.host(&call).ok(), "text\n0\n1\n2\n5");
    }
}

fn a_null_stream_is_the_containers_own(world: &World) {
    let mut bundle = Bundle::new(world);
    let script = "exec 3</dev/null; grep -h mnt_id /proc/$$/fdinfo/[023] | uniq | wc -l";
    bundle.script(script).save();
    assert_eq!(
        world
            .host("orka-run --root state run one </dev/null 2>/dev/null")
            .ok(),
        "1"
    );
}
