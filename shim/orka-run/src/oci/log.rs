//! Warnings and errors, in the forms that engines read.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::SystemTime;

use clap::ValueEnum;
use orka_cli_common::message;
use orka_host::{Printable, describe};

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub struct Log {
    file: Option<File>,
    format: Format,
}

impl Log {
    /// `None`, after a message, if the file at `path` cannot be opened.
    pub fn open(path: Option<&Path>, format: Format) -> Option<Self> {
        let mut log = Self { file: None, format };
        if let Some(path) = path.filter(|path| !path.as_os_str().is_empty()) {
            let opened = File::options().append(true).create(true).open(path);
            let report = |error| {
                log.error(&format!(
                    "cannot open --log {}: {}",
                    Printable(path),
                    describe(&error)
                ))
            };
            log.file = Some(opened.map_err(report).ok()?);
        }
        Some(log)
    }

    /// Standard error is also the container's, so it gets these only if there is no file.
    pub fn note(&self, level: &str, text: &str) {
        if !self.append(level, text) {
            self.say(level, &format!("{level}: {text}"), text);
        }
    }

    pub fn error(&self, text: &str) {
        if self.append("error", text) {
            message::say(text);
        } else {
            self.say("error", text, text);
        }
    }

    fn say(&self, level: &str, message_for_engine: &str, text: &str) {
        match self.format {
            Format::Text => message::say(message_for_engine),
            Format::Json => drop(std::io::stderr().write_all(self.line(level, text).as_bytes())),
        }
    }

    fn append(&self, level: &str, text: &str) -> bool {
        (self.file.as_ref())
            .is_some_and(|mut file| file.write_all(self.line(level, text).as_bytes()).is_ok())
    }

    fn line(&self, level: &str, text: &str) -> String {
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        match self.format {
            Format::Text => format!("time={time:?} level={level} msg={text:?}\n"),
            Format::Json => format!(
                "{}\n",
                serde_json::json!({ "level": level, "msg": text, "time": time })
            ),
        }
    }
}
