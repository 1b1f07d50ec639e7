//! From a survey to what is hidden, guarded and replaced, in the order that a launch needs them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use super::guard::Guards;
use super::lease::Voucher;
use super::repository::Repository;
use super::survey::{Survey, Surveyed};
use super::user::UserConfig;
use super::{Content, Replacement, files, masks, staging};
use crate::failure::Printable;
use crate::shadow::Reason;

/// Hides the git data that would give a secret away, and returns the repositories that still show.
pub(super) fn hide_exposed<'a>(
    survey: &'a Survey,
    shows_history: bool,
    guards: &mut Guards<'_>,
) -> io::Result<Vec<&'a Repository>> {
    let mut shown: Vec<&Surveyed> = survey
        .repositories
        .iter()
        .filter(|surveyed| surveyed.is_shown)
        .collect();
    // A submodule's data lies in its parent's, and one line about the parent says it all.
    shown.sort_by_key(|surveyed| surveyed.repository.common_dir.as_os_str().len());
    for Surveyed {
        repository,
        exposure,
        ..
    } in &shown
    {
        let Repository {
            work_tree,
            git_dir,
            common_dir,
            flaw,
            ..
        } = repository;
        if exposure.is_none() && guards.trees.can_write(git_dir) {
            guards.baseline.clean.insert(git_dir.clone());
        }
        let Some(why) = exposure
            .as_ref()
            .filter(|_| guards.shadows.covering(common_dir).is_none())
        else {
            continue;
        };
        if flaw.is_some() || !shows_history {
            let remedy = if flaw.is_some() {
                ""
            } else {
                "; --git-history shows it"
            };
            guards.notices.push(format!(
                "the git data of {} is hidden, because {why}{remedy}",
                Printable(work_tree)
            ));
            guards.shadows.hide(
                common_dir.clone(),
                Reason::Policy("git would show a shadowed file from it"),
            )?;
            if survey.gitlinks.contains(work_tree) {
                guards.replacements.push(Replacement {
                    path: common_dir.clone(),
                    content: empty_repository(),
                });
            }
        } else if guards.is_real && guards.trees.can_write(git_dir) {
            let voucher = files::usable(Voucher::of(repository))?;
            let vouched = staging::vouch(repository, guards.shadows, &mut guards.baseline.tracked);
            if files::usable(vouched)? == Some(true) {
                guards.leases.vouchers.extend(voucher);
            } else {
                // A killed run may have left its marks.
                voucher.iter().for_each(Voucher::release);
            }
        }
    }
    let repositories = shown.into_iter().map(|surveyed| &surveyed.repository);
    Ok(repositories
        .filter(|repository| guards.shadows.covering(&repository.common_dir).is_none())
        .collect())
}

/// Stands in for a hidden submodule: git in its parent would stop at one that is no repository.
fn empty_repository() -> Content {
    let files = [
        ("HEAD", "ref: refs/heads/hidden\n"),
        ("info/exclude", "*\n"),
        ("objects/info/packs", ""),
        ("refs/.hidden", ""),
    ];
    Content::Directory(files.map(|(name, text)| (name, text.into())).into())
}

pub(super) fn guard_all(
    survey: &Survey,
    shown: &[&Repository],
    user: &UserConfig,
    guards: &mut Guards<'_>,
) -> io::Result<()> {
    guards.baseline.vacant.clone_from(&survey.vacant);
    guards.baseline.gitlinks.clone_from(&survey.gitlinks);
    survey
        .pointers
        .iter()
        .for_each(|pointer| guards.freeze(pointer.clone()));
    for file in &user.files {
        guards.freeze_target(file)?;
    }
    for Surveyed { repository, .. } in &survey.repositories {
        let Repository {
            git_dir,
            common_dir,
            ..
        } = repository;
        guards
            .baseline
            .known
            .extend([git_dir.clone(), common_dir.clone()]);
        guards.configuration(repository, &user.hooks)?;
    }
    let git_dirs: BTreeSet<&Path> = shown.iter().map(|shown| &*shown.git_dir).collect();
    shown
        .iter()
        .try_for_each(|repository| guards.git_dirs(repository, &git_dirs))
}

/// Returns whether any repository needs the filter.
pub(super) fn exclude_masks(
    survey: &Survey,
    shown: &[&Repository],
    guards: &mut Guards<'_>,
) -> io::Result<bool> {
    let all = survey
        .repositories
        .iter()
        .map(|surveyed| &surveyed.repository);
    let hidden: Vec<_> = all
        .filter(|repository| {
            guards.shadows.covering(&repository.common_dir).is_some()
                && !survey.gitlinks.contains(&repository.work_tree)
        })
        .collect();
    let mut rules = BTreeMap::<&Path, masks::Rules>::new();
    for repository in shown
        .iter()
        .filter(|repository| repository.work_tree != repository.git_dir)
    {
        let rules = rules.entry(&repository.common_dir).or_default();
        rules.add(guards.shadows, &repository.work_tree);
        // With its git data hidden, a nested repository would pass for ordinary files.
        hidden
            .iter()
            .for_each(|nested| rules.exclude(&nested.work_tree, &repository.work_tree));
    }
    rules.retain(|_, rules| !rules.are_empty());
    rules
        .iter()
        .try_for_each(|(common_dir, rules)| guards.info(common_dir, rules))?;
    Ok(!rules.is_empty())
}

/// What git is to ignore everywhere: the user's own `file`, and the masks in the writable trees
/// where the command may yet run `git init`.
pub(super) fn ignored(
    survey: &Survey,
    has_repositories: bool,
    file: &Path,
    guards: &Guards<'_>,
) -> io::Result<Vec<u8>> {
    let mut rules = masks::Rules::default();
    for root in survey
        .vacant
        .iter()
        .filter(|path| guards.trees.has_root(path))
    {
        rules.anticipate(guards.shadows, root);
    }
    if rules.are_empty() && !has_repositories {
        return Ok(Vec::new());
    }
    // Most users have none, which one look tells.
    let found = files::exists(file)?
        .then(|| files::resolve(file))
        .transpose()?
        .flatten();
    let users = match found {
        Some(found) if guards.shadows.covering(&found.real).is_none() => files::text(&found.real)?,
        _ => Vec::new(),
    };
    Ok(if rules.are_empty() {
        users
    } else {
        rules.exclude_file(&users)
    })
}
