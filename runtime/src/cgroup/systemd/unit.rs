//! The names of a scope and its slice, and the cgroup that systemd derives from them.

use std::path::{Path, PathBuf};

use crate::cgroup::error::{Error, Result};

const LONGEST_NAME: usize = 255;

/// systemd puts `_` before a name that starts with one of these and a dot, like a control file.
const RESERVED: &str = "cgroup cpu cpuacct cpuset io blkio memory devices pids bpf-firewall \
     bpf-devices bpf-foreign bpf-socket-bind bpf-restrict-network-interfaces";

#[derive(Debug, PartialEq, Eq)]
pub(in crate::cgroup) struct Unit {
    pub name: String,
    /// `None` for the manager's default.
    pub slice: Option<String>,
}

impl Unit {
    /// Reads `slice:prefix:name`.
    pub fn parse(text: &str) -> Result<Self> {
        let refuse = |remedy| Error::refused(format!("use the cgroup path {text:?}"), remedy);
        let [slice, prefix, name] = text.split(':').collect::<Vec<_>>()[..] else {
            return Err(refuse("with systemd it has the form slice:prefix:name"));
        };
        if name.is_empty() || name.ends_with(".slice") {
            return Err(refuse("its last part has to name a scope"));
        }
        let name = match prefix {
            "" => format!("{name}.scope"),
            _ => format!("{prefix}-{name}.scope"),
        };
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.\\".contains(&byte);
        let is_name = |name: &str| name.len() <= LONGEST_NAME && name.bytes().all(is_legal);
        if !is_name(&name) || !is_name(slice) {
            return Err(refuse(
                "unit names have at most 255 letters, digits and \"-_.\\\"",
            ));
        }
        let is_slice = |stem: &str| stem == "-" || !stem.split('-').any(str::is_empty);
        if !slice.is_empty() && !slice.strip_suffix(".slice").is_some_and(is_slice) {
            return Err(refuse(
                "its first part has to be a slice, such as machine.slice",
            ));
        }
        Ok(Self {
            name,
            slice: (!slice.is_empty()).then(|| slice.to_owned()),
        })
    }
}

/// The cgroup of `scope`, relative to its manager's. `a-b.slice` lives in `a.slice`.
pub(super) fn cgroup_of(slice: &str, scope: &str) -> PathBuf {
    let mut path = PathBuf::new();
    if slice != "-.slice" {
        for (dash, _) in slice.match_indices('-') {
            path.push(escape(&format!("{}.slice", &slice[..dash])));
        }
        path.push(escape(slice));
    }
    path.join(escape(scope))
}

/// The innermost slice of a cgroup that is given relative to its manager's.
pub(super) fn slice_of(cgroup: &Path) -> Option<String> {
    let names = cgroup.iter().map_while(|name| name.to_str());
    let slice = names.take_while(|name| name.ends_with(".slice")).last()?;
    Some(slice.strip_prefix('_').unwrap_or(slice).to_owned())
}

fn escape(name: &str) -> String {
    let stem = name.split('.').next().unwrap_or_default();
    if name.starts_with(['_', '.']) || crate::cgroup::file::has_word(RESERVED, stem) {
        format!("_{name}")
    } else {
        name.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_nest() {
        let path = cgroup_of("cpu-b.slice", "p-n.scope");
        assert_eq!(path, Path::new("_cpu.slice/cpu-b.slice/p-n.scope"));
        assert_eq!(slice_of(&path).as_deref(), Some("cpu-b.slice"));
        assert_eq!(cgroup_of("-.slice", "n.scope"), Path::new("n.scope"));
    }

    #[test]
    fn bad_names_are_refused() {
        assert_eq!(Unit::parse(":p:n").unwrap().name, "p-n.scope");
        for text in [
            "/a/b",
            "a.slice:p",
            "a:p:n",
            "a--b.slice:p:n",
            ":p:",
            ":p:../n",
            "::a.slice",
        ] {
            assert!(Unit::parse(text).is_err(), "{text}");
        }
    }
}
