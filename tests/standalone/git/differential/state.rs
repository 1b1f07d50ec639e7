//! What a project looks like to git, and how two such views differ.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::site::{Lasting, Site};
use crate::support::{Ran, eventually};

/// The lines of `state.sh`, each after the title of its section.
#[derive(Clone)]
pub struct State(Vec<String>);

/// The settings that must be the same inside. The rest are private.
const SHARED_SETTINGS: [&str; 2] = ["\tremote.", "\tbranch."];

fn script(site: &Site) -> String {
    format!("top={}\n{}", site.top, include_str!("state.sh"))
}

impl State {
    pub fn on_host(site: &Site) -> Self {
        Self::parse(site, &site.world.host(&script(site)))
    }

    pub fn inside(site: &Site, sandbox: &mut Lasting) -> Self {
        Self::parse(site, &sandbox.run(&script(site))).shared()
    }

    fn parse(site: &Site, ran: &Ran) -> Self {
        let (mut section, mut lines) = ("", Vec::new());
        let text = ran.stdout.replace(&site.top, "$top");
        for line in text.lines().filter(|line| !line.is_empty()) {
            match line.strip_prefix("== ") {
                Some(title) => section = title,
                None => lines.push(format!("{section}: {line}")),
            }
        }
        Self(lines)
    }

    /// Less what differs inside by design: private settings, and the content and flags of `.env`.
    pub fn shared(mut self) -> Self {
        self.0.retain(|line| match line.split(' ').next() {
            Some("config") => SHARED_SETTINGS.iter().any(|name| line.contains(name)),
            Some("status") => true,
            _ => !line.ends_with(".env"),
        });
        self
    }

    /// For the twin: two sites that fail alike to show their state would be equal whatever it is.
    #[track_caller]
    pub fn readable(self) -> Self {
        let is_error = |line: &&String| line.contains(": fatal: ") || line.contains(": error: ");
        assert_eq!(self.0.iter().find(is_error), None);
        assert!(self.0.iter().any(|line| line.starts_with("index in ")));
        self
    }

    fn difference(&self, twin: &Self) -> Option<String> {
        if self.0 == twin.0 {
            return None;
        }
        let only = |one: &Self, other: &Self, label: &str| -> String {
            let lines = one.0.iter().filter(|line| !other.0.contains(line));
            lines
                .take(12)
                .map(|line| format!("{label} {line}\n"))
                .collect()
        };
        let lines = only(twin, self, "only twin:") + &only(self, twin, "only ours:");
        if !lines.is_empty() {
            return Some(lines);
        }
        let same = self
            .0
            .iter()
            .zip(&twin.0)
            .take_while(|(a, b)| a == b)
            .count();
        let (twin, ours) = (twin.0.get(same), self.0.get(same));
        Some(format!("order or repeats:\ntwin: {twin:?}\nours: {ours:?}"))
    }

    #[track_caller]
    pub fn check(&self, twin: &Self, view: &str) {
        if let Some(difference) = self.difference(twin) {
            panic!("{view} differs from the twin\n{difference}");
        }
    }
}

/// Polls until `look` gives the twin's state.
pub fn await_state(twin: &State, view: &str, mut look: impl FnMut() -> State) {
    let mut difference = None;
    // `eventually` cannot say what was still different when it gave up.
    let waited = catch_unwind(AssertUnwindSafe(|| {
        eventually(&format!("{view} equals the twin"), || {
            if difference.is_some() {
                // Looking is costly, and would starve what is waited for.
                std::thread::sleep(Duration::from_millis(20));
            }
            difference = look().difference(twin);
            difference.is_none()
        });
    }));
    assert!(waited.is_ok(), "\n{}", difference.unwrap_or_default());
}
