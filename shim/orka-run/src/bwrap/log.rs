//! Warnings and errors on standard error, in bubblewrap's format.

use std::io::Write;

#[derive(Default)]
pub struct Log {
    /// Start each line with its syslog level.
    pub level_prefix: bool,
}

impl Log {
    pub fn warn(&self, text: &str) {
        self.say("<4>", text);
    }

    pub fn error(&self, text: &str) {
        self.say("<3>", text);
    }

    fn say(&self, level: &str, text: &str) {
        let level = if self.level_prefix { level } else { "" };
        let _ = std::io::stderr().write_all(format!("{level}bwrap: {text}\n").as_bytes());
    }
}
