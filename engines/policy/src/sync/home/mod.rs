//! Keeping an agent's [home](crate::home) and one project's copy of it in step.

mod changed_keys;
mod history;
pub(crate) mod keyed_file;

use std::io;
use std::path::{Path, PathBuf};

use memchr::memmem;
use orka_host::os_path;
use serde::{Deserialize, Serialize};

use super::Pass;
use super::mirror::{Base, Mirror, Rules, Verdict};
use crate::files::record::{self, Name};
use crate::files::{self, Item, Stamps};
use crate::home::{Home, parts_of};
use crate::store::{Changes, Layout};

/// The lines around our addition to a file. They are headings in Markdown, and comments elsewhere.
const START: &str = "# Added by orka, in the sandbox only\n\n";
const END: &str = "\n# End of orka's addition\n";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct HomeCopy {
    pub(crate) home: Home,
    /// The real path of the project that the copy is for.
    #[serde(with = "os_path")]
    pub(crate) project: PathBuf,
}

impl HomeCopy {
    pub(crate) fn synchronize(&self, layout: &Layout, pass: &Pass<'_>) {
        let (changes, copy) = (Changes::of(&layout.store), layout.copy());
        if pass.attempt(files::make_directory(&copy)).is_none() {
            return;
        }
        for file in &self.home.settings {
            let base = layout.directory.join(Name::of(&file.name).finish());
            pass.part(&base, |stamps, base| {
                keyed_file::synchronize(file, &self.home.host, &copy, &changes, pass, stamps, base)
            });
        }
        // After a power cut, only what parses is known to be whole.
        if pass.follows_power_cut() {
            return;
        }
        pass.part(&layout.directory.join("history"), |stamps, base| {
            history::synchronize(self, &copy, pass, stamps, base)
        });
        pass.part(&layout.directory.join("base"), |stamps, base: &mut Base| {
            // Two runs with different options would otherwise keep replacing each other's text.
            let latest = layout.directory.join("additions");
            if pass.is_forced {
                record::save(&latest, &self.home.additions)?;
                if let Some((name, target)) = &self.home.link
                    && files::list_if_usable(&copy.join(name))?.is_empty()
                {
                    let link = Item::Link {
                        target: target.as_encoded_bytes().to_vec(),
                    };
                    Item::write(Some(&link), &copy.join(name), None, &pass.staging)?;
                }
            }
            let additions: Vec<(String, String)> = record::load(&latest)?.unwrap_or_default();
            let mirror = Mirror {
                host: &self.home.host,
                copy: &copy,
                changes: Some(&changes),
                generated: &Vec::from_iter(additions.iter().map(|(name, _)| name.as_str())),
                pass,
            };
            let mut rules = HomeRules {
                home: &self.home,
                additions: &additions,
            };
            mirror.synchronize(&mut rules, stamps, base)
        });
    }
}

struct HomeRules<'a> {
    home: &'a Home,
    additions: &'a [(String, String)],
}

impl Rules for HomeRules<'_> {
    fn includes(&self, name: &Path) -> bool {
        !self.home.is_handled_apart(name)
    }

    fn for_copy(&mut self, name: &Path, item: Option<Item>) -> io::Result<Option<Item>> {
        let Some((_, text)) = self
            .additions
            .iter()
            .find(|(file, _)| name == file.as_str())
        else {
            return Ok(item);
        };
        let own = Item::content(item.as_ref());
        let gap: &[u8] = if own.is_empty() { b"" } else { b"\n\n" };
        let content = [own, gap, START.as_bytes(), text.as_bytes(), END.as_bytes()].concat();
        Ok(Some(match item {
            Some(file @ Item::File { .. }) => file.with_content(content),
            _ => Item::text(content),
        }))
    }

    fn without_additions(&self, _: &Path, item: Option<Item>) -> Option<Item> {
        let content = Item::content(item.as_ref());
        let Some((start, end)) = memmem::find(content, START.as_bytes())
            .zip(memmem::rfind(content, END.as_bytes()))
            .filter(|(start, end)| start < end)
        else {
            return item;
        };
        let before = &content[..start];
        let own = [
            before.strip_suffix(b"\n\n").unwrap_or(before),
            &content[end + END.len()..],
        ]
        .concat();
        item.filter(|_| !own.is_empty())
            .map(|item| item.with_content(own))
    }

    fn judge(
        &mut self,
        name: &Path,
        _: Option<&Item>,
        _: Option<&Item>,
        _: &mut Stamps,
    ) -> io::Result<Verdict> {
        let parts = parts_of(name);
        Ok(
            match self
                .home
                .cached
                .iter()
                .any(|pattern| pattern.covers(&parts))
            {
                true => Verdict::Keep,
                false => Verdict::Hold,
            },
        )
    }
}
