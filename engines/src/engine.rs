//! The engines, by name.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::container::Tool;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Engine {
    Native,
    Container(Tool),
    /// For Tasks only.
    Kubernetes,
}

impl Engine {
    /// Each name that the user may give; an engine's own comes first.
    pub const NAMES: [(&str, Self); 7] = [
        ("native", Self::Native),
        ("docker", Self::Container(Tool::Docker)),
        ("podman", Self::Container(Tool::Podman)),
        ("nerdctl", Self::Container(Tool::Nerdctl)),
        ("container", Self::Container(Tool::Apple)),
        ("kubernetes", Self::Kubernetes),
        ("bubblewrap", Self::Native),
    ];

    pub fn name(self) -> &'static str {
        let entry = Self::NAMES.iter().find(|(_, engine)| *engine == self);
        entry.map_or("", |(name, _)| name)
    }
}

impl Default for Engine {
    fn default() -> Self {
        if cfg!(feature = "native") {
            Self::Native
        } else {
            Self::Container(Tool::Docker)
        }
    }
}

impl FromStr for Engine {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let entry = Self::NAMES.iter().find(|(name, _)| *name == text);
        entry.map(|(_, engine)| *engine).ok_or("no such engine")
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
