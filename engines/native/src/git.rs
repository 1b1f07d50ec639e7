//! Gives git inside the sandbox the user's configuration.

use std::ffi::OsString;
use std::path::Path;

use orka_policy::{Caller, View};
use orka_runtime::sandbox::Action;

use super::layout::Layout;
use crate::etc::GIT_CONFIG;

/// Git finds the first of each pair without being told, even if a program clears the environment.
const IN_IMAGE: [&str; 2] = ["/etc/gitconfig", GIT_CONFIG];
const WITH_HOSTS_ETC: [&str; 2] = [GIT_CONFIG, "/dev/orka-gitconfig"];

/// Adds git's configuration, and returns the variables that go with it. Without a private `home`,
/// the user's settings go in the system-wide file.
pub(super) fn add_to(
    layout: &mut Layout,
    view: &View,
    caller: &Caller,
    home: Option<&Path>,
    has_image: bool,
) -> Vec<(&'static str, OsString)> {
    let (mut variables, user) = (view.git_variables(caller), &view.copies.user);
    let is_global_placed = !user.global.is_empty()
        && home.is_some_and(|home| layout.add(home.join(".gitconfig"), file(&user.global)));
    let system = [
        &user.system[..],
        if is_global_placed { &[] } else { &user.global },
    ]
    .concat();
    if !system.is_empty() {
        let place = if has_image { IN_IMAGE } else { WITH_HOSTS_ETC }
            .into_iter()
            .find(|place| layout.add(place, file(&system)));
        variables.extend(place.map(|place| ("GIT_CONFIG_SYSTEM", place.into())));
    }
    for (place, content) in &user.copies {
        layout.add(place, file(content));
    }
    user.directories
        .iter()
        .for_each(|directory| layout.show(directory.clone()));
    variables
}

fn file(content: &[u8]) -> Action {
    Action::File {
        mode: 0o644,
        content: content.into(),
    }
}
