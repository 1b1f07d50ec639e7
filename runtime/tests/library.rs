//! Launches from a program that has threads and descriptors of its own.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;

use orka_runtime::sandbox::{Action, Bind, Content, Descriptors, Operation};
use orka_runtime::{Outcome, Plan, Sandbox, sys};

fn shell(script: &str) -> Sandbox {
    let mut sandbox = Sandbox::isolated(["sh", "-c", script]);
    for path in ["/usr", "/bin", "/lib", "/lib64"] {
        let bind = Bind {
            optional: true,
            ..Bind::of(path, false)
        };
        sandbox
            .filesystem
            .push(Operation::new(path, Action::Bind(bind)));
    }
    sandbox
}

fn run(sandbox: Sandbox) -> orka_runtime::failure::Result<Outcome> {
    Plan::new(sandbox)?.spawn()?.wait()
}

/// Neither end is close-on-exec, so only its owner can tell it from an inherited one.
fn pipe() -> (File, File) {
    let (reader, writer) = rustix::pipe::pipe().unwrap();
    (reader.into(), writer.into())
}

#[test]
fn a_descriptor_that_was_handed_over_reaches_the_command() {
    let (mut reader, writer) = pipe();
    let number = sys::add_inherited(writer.into()).unwrap();
    let mut sandbox = shell(&format!("printf x >/proc/self/fd/{number}"));
    let procfs = Action::Mount(orka_runtime::sandbox::Filesystem::proc());
    sandbox.filesystem.push(Operation::new("/proc", procfs));
    sandbox.process.descriptors = Descriptors::Only(vec![number]);
    assert_eq!(run(sandbox).unwrap(), Outcome::Exited(0));
    drop(sys::take_inherited(number).unwrap());
    assert_eq!(reader.read(&mut [0; 2]).unwrap(), 1);
}

#[test]
fn the_programs_own_descriptor_is_neither_passed_on_nor_read() {
    let (mut reader, mut writer) = pipe();
    writer.write_all(b"x").unwrap();
    drop(writer);

    let mut passing = shell("true");
    passing.process.descriptors = Descriptors::Only(vec![reader.as_raw_fd()]);
    assert_eq!(run(passing).unwrap_err().errno, libc::EBADF);

    let mut reading = shell("true");
    let content = Content::Descriptor(reader.as_raw_fd());
    let file = Action::File {
        mode: 0o600,
        content,
    };
    reading.filesystem.push(Operation::new("/copy", file));
    assert_eq!(run(reading).unwrap_err().errno, libc::EBADF);

    assert_eq!(reader.read(&mut [0; 2]).unwrap(), 1);
}
