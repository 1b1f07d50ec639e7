//! What an agent is told about its sandbox, at the end of the user's own instructions for it.

use std::path::Path;

use orka_host::Printable;
use orka_host::host_path::below;

use crate::shadow::Shadows;
use crate::{Job, Network};

const MOST_NAMED: usize = 30;

pub(crate) fn describe(job: &Job, shadows: &Shadows, project: &Path) -> String {
    let secrets = shadows
        .hidden()
        .filter(|(_, hidden)| hidden.reason.is_secret());
    let secrets = Vec::from_iter(secrets.map(|(path, _)| below(path, project).unwrap_or(path)));
    let mut names = String::from_iter(
        (secrets.iter().take(MOST_NAMED)).map(|path| format!("\n  - `{}`", Printable(path))),
    );
    match secrets.len() {
        0 => names += " there are none now.",
        1..=MOST_NAMED => {}
        all => names += &format!("\n  - and {} more", all - MOST_NAMED),
    }
    let network = match &job.network {
        Network::Host => "You have the host's network.",
        Network::None => "You have no network.",
        Network::Allowed(_) => {
            "You can reach only the hosts that the user has allowed. Any other name fails to resolve, and any other \
             connection is refused. Ask the user to run `orka allow HOST` in another terminal, and then try again."
        }
        Network::Usual | Network::Internet(_) => {
            "You can reach the internet, but `localhost` is the sandbox's own. For a server on the user's machine, \
             ask the user to start you with `--allow-port PORT`."
        }
    };
    let git = match job.credentials.git {
        true => "You can commit, and push to the project's own remotes.",
        false => {
            "You can commit, but you have none of the user's logins. Ask the user to push, or to start you with `--git-credentials`."
        }
    };
    format!(
        "You are running in a sandbox that orka has made. Do not try to get around it: say what you need, and ask the user.\n\n\
         - You see the project and the installed programs, and few of the user's other files. For another path, ask the user \
         to start you with `--volume PATH`. You cannot become root.\n\
         - Secret files are shadowed: they look empty and cannot be changed, but the user's own are intact. Do not recreate \
         or fill them. If you need a value from one, ask the user. The shadowed files:{names}\n\
         - {network}\n\
         - {git}\n\
         - Your changes to hooks, plugins and settings work here, and reach the user's machine only after the user has read \
         them with `orka-run held` and run `orka-run trust PATH`.\n"
    )
}
