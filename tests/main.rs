//! Black-box tests: the real binaries, on the real kernel, as an unprivileged user and as root.

mod bwrap;
mod docs;
mod faults;
mod fuzz;
mod image;
mod install;
mod oci;
mod orka;
mod sessions;
mod standalone;
mod support;
mod task;
mod upgrade;

fn main() -> std::process::ExitCode {
    let cases = [
        bwrap::cases(),
        docs::cases(),
        faults::cases(),
        fuzz::cases(),
        image::cases(),
        install::cases(),
        oci::cases(),
        orka::cases(),
        sessions::cases(),
        standalone::cases(),
        task::cases(),
        upgrade::cases(),
    ];
    support::run(&cases.concat(), support::Mode::Test)
}
