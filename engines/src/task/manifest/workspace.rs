//! From a Task's `workspace` to a [`Workspace`].

use serde_saphyr::Spanned;

use super::document::{self, Intent, Text};
use super::field::{Fault, checked, fault, unsupported};
use crate::task::Workspace;
use crate::task::clone::PROTOCOLS;

pub(super) fn workspace(written: Spanned<document::Workspace>) -> Result<Workspace, Fault> {
    let given = |text: &Option<Text>| text.clone().filter(|text| !text.value.is_empty());
    let fields = &written.value;
    refuse_publication(fields)?;
    let revision = |field, text: &Option<Text>| {
        let Some(text) = given(text) else {
            return Ok(None);
        };
        if given(&fields.git_repo).is_none() {
            return Err(fault(&text, format!("{field} needs a gitRepo beside it")));
        }
        // Git would read more than a name in these: an option, a refspec, a pattern or an expression.
        let is_name = |text: &str| {
            !text.starts_with(['-', '+'])
                && !text.contains("..")
                && !text.contains("@{")
                && !text.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        };
        checked(field, &text, "name a branch, a tag or a commit", is_name).map(Some)
    };
    let sub_path = given(&fields.sub_path).map(|text| {
        let stays_inside = |text: &str| {
            !text.starts_with('/')
                && !text.contains('\0')
                && !text.split('/').any(|part| part == "..")
        };
        checked(
            "subPath",
            &text,
            "write a relative path without '..'",
            stays_inside,
        )
    });
    Ok(Workspace {
        repository: given(&fields.git_repo)
            .map(|text| repository(&text))
            .transpose()?,
        branch: revision("branch", &fields.branch)?,
        revision: revision("ref", &fields.r#ref)?,
        sub_path: sub_path.transpose()?,
        is_for_reading: fields.intent == Some(Intent::Read),
        names_credential: fields.read_credential_ref.is_some(),
    })
}

fn refuse_publication(fields: &document::Workspace) -> Result<(), Fault> {
    let remedy = "orka publishes no changes, so remove it, and push in the Task's command";
    [
        ("pushBranch", &fields.push_branch),
        ("publicationGitRepo", &fields.publication_git_repo),
        ("createPR", &fields.create_pr),
        ("expectedRemoteSHA", &fields.expected_remote_sha),
        ("maxChangedFiles", &fields.max_changed_files),
        ("allowedPaths", &fields.allowed_paths),
        (
            "denyRepositoryControlPaths",
            &fields.deny_repository_control_paths,
        ),
        ("rejectBinaryFiles", &fields.reject_binary_files),
        (
            "rejectSecretLikeContent",
            &fields.reject_secret_like_content,
        ),
    ]
    .into_iter()
    .try_for_each(|(name, value)| unsupported(&format!("workspace.{name}"), value, remedy))
}

fn repository(text: &Text) -> Result<String, Fault> {
    let url = text.value.split_once("://");
    let login = url.and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
    if login.is_some_and(|(login, _)| login.contains(':')) {
        return Err(fault(
            text,
            "gitRepo cannot hold a password, which process lists would show; use a git credential helper",
        ));
    }
    let is_location = |text: &str| {
        let first = text.split(['/', '[']).next().unwrap_or_default();
        !text.starts_with('-')
            && !text.contains(char::is_control)
            && !first.contains("::")
            && url.is_none_or(|(scheme, _)| PROTOCOLS.split(':').any(|known| known == scheme))
    };
    checked(
        "gitRepo",
        text,
        "write an https, http, ssh, git or file URL, USER@HOST:PATH, or a path",
        is_location,
    )
}
