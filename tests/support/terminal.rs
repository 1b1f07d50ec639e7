//! A program on a pseudo-terminal of its own.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal};
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;

pub struct Terminal {
    controller: File,
    child: Child,
}

impl Terminal {
    /// A Python program that names each SIGINT and SIGWINCH that it gets.
    pub const SIGNAL_LOGGER: &str = "import signal
wanted = {signal.SIGINT, signal.SIGWINCH}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print('ready', flush=True)
while True: print(signal.sigwait(wanted).name, flush=True)";

    /// Starts `command` as the leader of a new session on a new terminal.
    pub fn start(command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let controller = rustix::pty::openpt(flags).unwrap();
        rustix::pty::unlockpt(&controller).unwrap();
        let device = rustix::pty::ioctl_tiocgptpeer(&controller, flags).unwrap();
        let mut leader = Command::new("setsid");
        leader
            .arg("--ctty")
            .arg(command.get_program())
            .args(command.get_args());
        leader.env_clear().envs(
            command
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        leader.current_dir(command.get_current_dir().unwrap());
        leader
            .stdin(device.try_clone().unwrap())
            .stdout(device.try_clone().unwrap())
            .stderr(device);
        Self {
            controller: controller.into(),
            child: leader.spawn().unwrap(),
        }
    }

    /// Reads up to and including `text`, and returns all of that.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        let mut seen = Vec::new();
        while !seen.ends_with(text.as_bytes()) {
            let mut byte = [0];
            let read = self.controller.read_exact(&mut byte);
            assert!(
                read.is_ok(),
                "no {text:?} in {:?}",
                String::from_utf8_lossy(&seen)
            );
            // The log of a case that hangs then shows where.
            std::io::stderr().write_all(&byte).unwrap();
            seen.push(byte[0]);
        }
        String::from_utf8_lossy(&seen).into_owned()
    }

    pub fn type_text(&mut self, text: &str) {
        self.controller.write_all(text.as_bytes()).unwrap();
    }

    pub fn resize(&self, ws_row: u16, ws_col: u16) {
        rustix::termios::tcsetwinsize(
            &self.controller,
            Winsize {
                ws_row,
                ws_col,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )
        .unwrap();
    }

    /// For a launcher that runs [`Terminal::SIGNAL_LOGGER`].
    pub fn assert_ctrl_c_arrives_once(mut self) {
        self.expect("ready");
        for _ in 0..20 {
            self.type_text("\x03");
            self.expect("SIGINT");
            // This takes the same way as a forwarded copy would, behind it.
            rustix::process::kill_process(Pid::from_child(&self.child), Signal::WINCH).unwrap();
            assert!(!self.expect("SIGWINCH").contains("SIGINT"));
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
