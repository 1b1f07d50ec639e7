//! What `orka` says to a command line that is slightly wrong.

use super::orka;
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        the_likely_meaning_is_named.user_only(),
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
        ("task", "a command is missing"),
        ("--shadow --read-only", "the pattern is missing"),
    ] {
        orka(world, words).run().fails(125, &[advice]);
    }
}

fn help_needs_no_working_directory(world: &World) {
    let help = world.host("mkdir gone && cd gone && rmdir ../gone && orka --help");
    assert!(help.ok().contains("--runtime"));
}
