//! The hooks of a private git directory, and the files in its `info` that say how git treats paths.
//!
//! The command's changes to them are held. The copy's `info/exclude` and `info/attributes` also get
//! the rules for shadowed files, between two marker lines, and those are removed again before a
//! change is recorded.

use std::io;
use std::path::Path;

use super::Repo;
use crate::files::{Item, Stamps, bytes_of};
use crate::git::secrets::Secrets;
use crate::git::shadow_rules::ShadowRules;
use crate::sync::mirror::{Base, Mirror, Rules, Verdict};

const EXCLUDE: &str = "info/exclude";
const ATTRIBUTES: &str = "info/attributes";
const OURS_START: &[u8] = b"# Added by orka-run, for the shadowed files:\n";
const OURS_END: &[u8] = b"# End of what orka-run has added.\n";

impl Repo<'_> {
    pub(super) fn sync_hooks(&mut self, stamps: &mut Stamps, base: &mut Base) -> io::Result<()> {
        let shadows = self.pass.context.shadows;
        let (mut shadow_rules, late) = (ShadowRules::default(), self.late_shadows(stamps)?);
        for work_tree in self
            .paths
            .work_trees
            .iter()
            .filter(|work_tree| **work_tree != self.paths.host)
        {
            shadow_rules.add(shadows, work_tree);
            late.iter()
                .for_each(|path| shadow_rules.add_exclusion(path, work_tree));
        }
        if !shadow_rules.are_empty() {
            stamps.add(&self.paths.state);
            self.visible_objects()?
                .state
                .redaction
                .paths
                .keys()
                .for_each(|path| shadow_rules.add_redacted(path));
        }
        let mirror = Mirror {
            host: &self.paths.host,
            copy: &self.paths.private,
            changes: Some(&self.changes),
            generated: &[EXCLUDE, ATTRIBUTES],
            pass: self.pass,
        };
        let secrets = Secrets::new(shadows, std::slice::from_ref(&self.paths.host));
        mirror.synchronize(
            &mut HookRules {
                shadow_rules,
                secrets,
            },
            stamps,
            base,
        )
    }
}

struct HookRules<'a> {
    shadow_rules: ShadowRules,
    secrets: Secrets<'a>,
}

impl Rules for HookRules<'_> {
    fn includes(&self, name: &Path) -> bool {
        name.starts_with("hooks") && !bytes_of(name).ends_with(b".sample")
            || ["info", EXCLUDE, ATTRIBUTES, "info/grafts"]
                .iter()
                .any(|file| name == *file)
    }

    fn for_copy(&mut self, name: &Path, item: Option<Item>) -> io::Result<Option<Item>> {
        let item = match item {
            _ if name == "info" => None,
            Some(item @ Item::File { .. }) if self.secrets.include(name)? => {
                Some(item.with_content(Vec::new()))
            }
            other => other,
        };
        let ours = match name {
            _ if name == EXCLUDE => self.shadow_rules.exclusions(),
            _ if name == ATTRIBUTES => self.shadow_rules.attributes(),
            _ => Vec::new(),
        };
        if ours.is_empty() {
            return Ok(item);
        }
        // Ours come last, and so override the user's.
        let users = Item::content(item.as_ref());
        Ok(Some(Item::text(
            [users, b"\n", OURS_START, &ours, OURS_END].concat(),
        )))
    }

    fn without_additions(&self, _: &Path, item: Option<Item>) -> Option<Item> {
        let content = Item::content(item.as_ref());
        let find = |mark: &[u8]| content.windows(mark.len()).position(|text| text == mark);
        let Some((start, end)) = find(OURS_START)
            .zip(find(OURS_END))
            .filter(|(start, end)| start < end)
        else {
            return item;
        };
        let (before, after) = (&content[..start], &content[end + OURS_END.len()..]);
        let before = before
            .strip_suffix(b"\n")
            .filter(|text| after.is_empty() || text.is_empty() || text.ends_with(b"\n"))
            .unwrap_or(before);
        item.as_ref()
            .filter(|_| !(before.is_empty() && after.is_empty()))
            .map(|item| item.with_content([before, after].concat()))
    }

    fn judge(
        &mut self,
        name: &Path,
        old: Option<&Item>,
        new: Option<&Item>,
        _: &mut Stamps,
    ) -> io::Result<Verdict> {
        // A new submodule starts with the exclude file from git's template, which has only
        // comments.
        let has_only_comments = |item| {
            Item::content(item)
                .split(|&byte| byte == b'\n')
                .all(|line| matches!(line, [] | [b'#', ..]))
        };
        Ok(match (old, new) {
            (None, Some(Item::File { .. })) if name == EXCLUDE && has_only_comments(new) => {
                Verdict::Deliver(new.cloned())
            }
            _ if name == "info" || old.is_some() && self.secrets.include(name)? => Verdict::Discard,
            _ => Verdict::Hold,
        })
    }
}
