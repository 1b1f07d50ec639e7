//! What `orka` says to a command line that is slightly wrong.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::orka;
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        the_likely_meaning_is_named.user_only(),
        no_variable_of_a_one_off_is_dropped.user_only(),
        help_needs_no_working_directory.user_only(),
    ]
}

fn the_likely_meaning_is_named(world: &World) {
    for (words, advice) in [
        ("tsk run", "`orka task`"),
        ("claude", "`orka --runtime claude`"),
        ("doctor", "`orka-run doctor`"),
        ("completions bash", "`orka config completions`"),
        ("--ro data", "`orka --volume PATH:ro`"),
        ("-p hello", "own arguments go after --"),
        ("image run oci:image ls", "put -- before the command"),
        ("task", "a command is missing"),
        ("--shadow --read-only", "the pattern is missing"),
    ] {
        orka(world, words).run().fails(125, &[advice]);
    }
}

fn no_variable_of_a_one_off_is_dropped(world: &World) {
    orka(world, "image run --env =value oci:image")
        .run()
        .fails(125, &["--env needs a name"]);
    orka(world, "image run --env BYTES oci:image")
        .env("BYTES", OsStr::from_bytes(b"\xff"))
        .run()
        .fails(125, &["BYTES", "UTF-8"]);
}

fn help_needs_no_working_directory(world: &World) {
    let help = world.host("mkdir gone && cd gone && rmdir ../gone && orka --help");
    assert!(help.ok().contains("--runtime"));
}
