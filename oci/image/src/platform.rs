//! Which kind of machine an image is for, and picking one from an index.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use crate::error::{Error, Result, refuse};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub(crate) os: String,
    pub(crate) architecture: String,
    pub(crate) variant: Option<String>,
}

/// This machine's architecture as Go names it.
pub(crate) fn this_machine() -> &'static str {
    match std::env::consts::ARCH {
        "powerpc64" if cfg!(target_endian = "little") => "ppc64le",
        other => as_in_go(other),
    }
}

fn as_in_go(architecture: &str) -> &str {
    match architecture {
        "x86_64" => "amd64",
        "x86" | "i386" => "386",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64",
        "loongarch64" => "loong64",
        other => other,
    }
}

/// The variants that every machine of an architecture runs, the best first.
fn baseline_variants(architecture: &str) -> &'static [&'static str] {
    match architecture {
        "amd64" => &["v1", ""],
        "arm64" => &["v8", "v8.0", ""],
        "arm" => &["v7", "", "v6", "v5"],
        _ => &[""],
    }
}

impl Platform {
    pub(crate) fn of_this_machine() -> Self {
        Self {
            os: "linux".into(),
            architecture: this_machine().into(),
            variant: None,
        }
    }

    pub(crate) fn is_this_machines(&self) -> bool {
        *self == Self::of_this_machine()
    }

    /// How well an image for `offered` suits, if it does. The lowest number is the best.
    pub(crate) fn rank(&self, offered: Option<&Self>) -> Option<usize> {
        let variants = baseline_variants(&self.architecture);
        // After the safe variants come images for any platform, then variants that need a newer CPU.
        let Some(offered) = offered else {
            return Some(variants.len());
        };
        if (&offered.os, &offered.architecture) != (&self.os, &self.architecture) {
            return None;
        }
        let variant = offered.variant.as_deref().unwrap_or_default();
        let known = variants.iter().position(|name| *name == variant);
        match &self.variant {
            Some(wanted) => (wanted == variant).then_some(0),
            None => Some(known.unwrap_or(variants.len() + 1)),
        }
    }
}

/// `[linux/]ARCHITECTURE[/VARIANT]`.
impl FromStr for Platform {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_word = |word: &str| {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.".contains(&byte);
            !word.is_empty() && word.bytes().all(is_plain)
        };
        let parts = Vec::from_iter(text.split('/'));
        let (architecture, variant) = match parts[..] {
            _ if !parts.iter().copied().all(is_word) => {
                refuse!("write it as linux/arm64 or linux/arm/v7")
            }
            ["linux"] => (this_machine(), None),
            [architecture] | ["linux", architecture] => (as_in_go(architecture), None),
            ["linux", architecture, variant] => (as_in_go(architecture), Some(variant)),
            _ => refuse!("only Linux images can run; write it as linux/arm64 or linux/arm/v7"),
        };
        let is_special = |variant: &&str| *variant != baseline_variants(architecture)[0];
        Ok(Self {
            os: "linux".into(),
            architecture: architecture.into(),
            variant: variant.filter(is_special).map(Into::into),
        })
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.os, self.architecture)?;
        let mut variant = self.variant.iter().filter(|variant| !variant.is_empty());
        variant.try_for_each(|variant| write!(out, "/{variant}"))
    }
}
