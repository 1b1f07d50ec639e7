//! The exclude and attribute rules that keep git in the sandbox from committing a shadowed file as
//! empty, or from checking out the empty stand-in for a secret.
//!
//! The excludes make `git add -A` skip a shadowed file. If something overrides them, an attribute
//! sends the file through a filter, which passes real content on and otherwise fails with a
//! message. For example, the pattern `.env` gives lines like these:
//!
//! ```text
//! info/exclude      /**/.env
//! info/attributes   "/**/.env" filter=orka-shadow -text -ident -working-tree-encoding
//! ```

use std::path::Path;

use orka_host::host_path::{below, is_within};

use super::format::config::{Setting, quoted};
use crate::files::bytes_of;
use crate::shadow::{Cover, Shadows};

/// The names of the filters: one for every shadowed path, and one for the paths that have a
/// redacted blob in history.
const SHADOWED: &str = "orka-shadow";
const REDACTED: &str = "orka-redacted";

/// Git quotes `%f` for the shell. A file that has content is not shadowed, and passes. So does the
/// content that the index has for it, as with `--git-history`, unless that is empty, as after `git
/// add -N`.
const CLEAN_SHADOWED: &str = "test -s %f && exec cat; show='git -c core.fsmonitor= cat-file'; \
    test \"$($show -s :0:%f 2>/dev/null || echo 0)\" != 0 && exec $show blob :0:%f; \
    $show blob HEAD:%f 2>/dev/null || \
    { printf 'orka-run: %%s is shadowed, so git cannot add it\\n' %f >&2; exit 1; }";

/// This runs only while an entry lacks its skip-worktree mark, as in a worktree that has just been
/// added. A git command that only reads holds no lock file, and is allowed to go on.
const CLEAN_REDACTED: &str = "test -s %f && exec cat; set -- \"$(git rev-parse --git-dir)\"/*.lock; \
    test ! -e \"$1\" || { printf 'orka-run: %%s is shadowed, so git cannot add it; if it was just checked out, \
    try again\\n' %f >&2; exit 1; }";

/// Refuses to check out an empty stand-in, with two exceptions. If the file exists, git is
/// archiving it, because a checkout removes the file first. If there is no index, git is filling a
/// new worktree.
const SMUDGE_REDACTED: &str = "first=$(dd bs=1 count=1 2>/dev/null | od -An -to1); \
    test -n \"$first\" && { printf \"\\\\${first##* }\"; exec cat; }; \
    test -e %f || test ! -e \"$(git rev-parse --git-path index)\" || \
    { printf 'orka-run: %%s has shadowed content, so git cannot check it out; do that on the host\\n' %f >&2; exit 1; }";

/// Git ignores a longer line of attributes, with a warning.
const LONGEST_RULE: usize = 2000;

/// The filters that the rules name.
pub(crate) fn settings() -> Vec<Setting> {
    let filters = [
        (SHADOWED, CLEAN_SHADOWED, "cat"),
        (REDACTED, CLEAN_REDACTED, SMUDGE_REDACTED),
    ];
    let settings = filters.into_iter().flat_map(|(name, clean, smudge)| {
        [("clean", clean), ("smudge", smudge), ("required", "true")].map(|(key, value)| {
            Setting::new("filter", Some(name.as_bytes()), key, value.as_bytes())
        })
    });
    settings.collect()
}

/// Lines for the `info/exclude` and `info/attributes` of a repository.
#[derive(Default)]
pub(crate) struct ShadowRules {
    patterns: Vec<u8>,
    /// The paths that are shadowed now. They come after the patterns, so that no negation includes
    /// them again.
    paths: Vec<u8>,
    attributes: Vec<u8>,
}

impl ShadowRules {
    fn add_patterns(&mut self, shadows: &Shadows, work_tree: &Path) {
        for (tree, patterns) in shadows.patterns() {
            if below(tree, work_tree).or(below(work_tree, tree)).is_none() {
                continue;
            }
            let patterns: Vec<_> = patterns.collect();
            // An attribute cannot be taken back without also taking away the user's own filter.
            let last_negation = patterns
                .iter()
                .rposition(|(_, pattern)| pattern.is_negation());
            for (position, (base, pattern)) in patterns.into_iter().enumerate() {
                let text = &pattern.text.as_bytes()[usize::from(pattern.is_negation())..];
                let Some(glob) = rebase(text, base, work_tree) else {
                    continue;
                };
                let sign: &[u8] = if pattern.is_negation() { b"!" } else { b"" };
                self.patterns.extend([sign, &glob, b"\n"].concat());
                if Some(position) > last_negation {
                    let directory = glob.strip_suffix(b"/");
                    self.add_attribute(&[directory.unwrap_or(&glob), b"/**"].concat());
                    if directory.is_none() {
                        self.add_attribute(&glob);
                    }
                }
            }
        }
    }

    pub(crate) fn add(&mut self, shadows: &Shadows, work_tree: &Path) {
        self.add_patterns(shadows, work_tree);
        shadows
            .hidden()
            .for_each(|(path, hidden)| self.add_path(path, &hidden.cover, work_tree));
    }

    /// Adds rules for a repository that may be created in `directory`. They go in git's global
    /// files, because it will have no others.
    pub(crate) fn add_for_future_repository(&mut self, shadows: &Shadows, directory: &Path) {
        if shadows.hidden().any(|(path, _)| is_within(path, directory)) {
            self.add(shadows, directory);
        }
    }

    /// `name` is relative to the work tree.
    pub(crate) fn add_redacted(&mut self, name: &[u8]) {
        self.add_filter(&[b"/", &escape(name)[..]].concat(), REDACTED);
    }

    pub(crate) fn add_exclusion(&mut self, path: &Path, work_tree: &Path) {
        if let Some(glob) = glob_for(path, work_tree) {
            self.paths.extend(glob.iter().chain(b"\n"));
        }
    }

    fn add_path(&mut self, path: &Path, cover: &Cover, work_tree: &Path) {
        self.add_exclusion(path, work_tree);
        if let Some(glob) = glob_for(path, work_tree) {
            let inside: &[u8] = if matches!(cover, Cover::File) {
                b""
            } else {
                b"/**"
            };
            self.add_attribute(&[&glob, inside].concat());
        }
    }

    fn add_attribute(&mut self, glob: &[u8]) {
        self.add_filter(glob, SHADOWED);
    }

    fn add_filter(&mut self, glob: &[u8], filter: &str) {
        let glob = quoted(glob);
        if glob.len() < LONGEST_RULE {
            // A conversion after the filter would change the content that it gives back.
            let attributes = format!(" filter={filter} -text -ident -working-tree-encoding\n");
            self.attributes
                .extend(glob.into_iter().chain(attributes.bytes()));
        }
    }

    pub(crate) fn are_empty(&self) -> bool {
        self.patterns.is_empty() && self.paths.is_empty()
    }

    pub(crate) fn exclusions(&self) -> Vec<u8> {
        [&self.patterns[..], &self.paths].concat()
    }

    pub(crate) fn attributes(&self) -> Vec<u8> {
        self.attributes.clone()
    }
}

/// The pattern `text` of the directory `base`, as a pattern of `work_tree` that has a slash in it.
/// `None` if it cannot match there, or gets there by way of a wildcard.
fn rebase(text: &[u8], base: &Path, work_tree: &Path) -> Option<Vec<u8>> {
    let mut text = text;
    while let [rest @ .., b' '] = text
        && !rest.ends_with(b"\\")
    {
        text = rest;
    }
    let is_anchored = text.strip_suffix(b"/").unwrap_or(text).contains(&b'/');
    let glob = match text {
        [b'/', rest @ ..] => rest.to_vec(),
        _ if is_anchored => text.to_vec(),
        _ => [b"**/", text].concat(),
    };
    match (
        below(base, work_tree).map(bytes_of),
        below(work_tree, base).map(bytes_of),
    ) {
        (Some([]), _) => Some([b"/", &glob[..]].concat()),
        (Some(down), _) => Some([b"/", &escape(down)[..], b"/", &glob].concat()),
        (_, Some(_)) if glob.starts_with(b"**/") => Some(glob),
        (_, Some(up)) => glob
            .strip_prefix(up)
            .filter(|rest| rest.len() > 1 && rest[0] == b'/')
            .map(Vec::from),
        _ => None,
    }
}

fn glob_for(path: &Path, work_tree: &Path) -> Option<Vec<u8>> {
    Some([b"/", &escape(bytes_of(below(path, work_tree)?))[..]].concat())
}

/// A glob for exactly `name`, except that a line break can only be matched by a wildcard.
fn escape(name: &[u8]) -> Vec<u8> {
    let mut glob = Vec::with_capacity(name.len());
    for &byte in name {
        match byte {
            b'\n' | b'\r' => glob.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b' ' => glob.extend([b'\\', byte]),
            _ => glob.push(byte),
        }
    }
    glob
}
