//! One command in an image on a container engine, which has the image and applies its configuration.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use orka_host::Printable;
use orka_policy::Job;

use super::{ImageRun, Occasion, Prepared, Pull, volume};
use crate::container::{Container, Tool};
use crate::task::{HOME, ID, is_local_image};
use crate::{Error, Target};

/// The capabilities that root has on the native engine.
const OF_ROOT: &str =
    "CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP NET_BIND_SERVICE";

pub(super) fn prepare(
    run: &ImageRun,
    mut job: Job,
    tool: Tool,
    occasion: Occasion<'_>,
) -> Result<Prepared, Error> {
    let program = tool.program();
    let refuse = |what: String| {
        Err(Error::Refused(format!(
            "{program} cannot {what}, or use --engine native"
        )))
    };
    if tool != Tool::Podman && is_local_image(&run.image) {
        return refuse(format!(
            "run {}; load it there and use its name",
            Printable(&run.image)
        ));
    }
    let Some((uid, gid)) = run.user.as_deref().map_or(Some((ID, ID)), numeric_ids) else {
        return refuse("look up --user before it starts; give the ids as numbers".into());
    };
    let maps_caller = tool == Tool::Podman && occasion.caller.uid != 0;
    let is_foreign = |workspace: &Path| workspace.metadata().is_ok_and(|found| found.uid() != uid);
    if !maps_caller && uid != 0 && run.workspace.as_deref().is_some_and(is_foreign) {
        return refuse(format!(
            "let uid {uid} write to the workspace, which another user owns; add --user with its owner's id"
        ));
    }
    if job.workdir.as_deref().is_some_and(Path::is_relative) {
        return refuse("take a relative --workdir; start it with /".into());
    }
    tool.check_limits(&job.limits)?;
    volume::add_to(&mut job, run, None, occasion)?;
    job.command.clone_from(&run.arguments);

    let capabilities = OF_ROOT.split(' ').filter(|_| uid == 0);
    let mut more_options = Vec::from_iter(capabilities.map(|name| format!("--cap-add={name}")));
    more_options.extend(
        run.platform
            .iter()
            .map(|platform| format!("--platform={platform}")),
    );
    more_options.extend((run.pull == Pull::Always).then(|| "--pull=always".into()));
    let scratch = [HOME, "/tmp"]
        .map(Path::new)
        .into_iter()
        .chain(volume::unnamed(&run.volumes));
    let streams = [rustix::stdio::stdin(), rustix::stdio::stdout()];
    let container = Container {
        image: run.image.clone(),
        entrypoint: run.entrypoint.clone(),
        user: Some((uid, gid)),
        read_only_root: !run.is_writable,
        scratch: scratch.map(Path::to_owned).collect(),
        never_pull: run.pull == Pull::Never,
        stdin: true,
        terminal: streams.into_iter().all(rustix::termios::isatty),
        starts_where_image_says: true,
        more_options,
        ..Container::default()
    };
    Ok(Prepared {
        job,
        target: Target::Container(tool, container),
        _held: Default::default(),
    })
}

fn numeric_ids(user: &str) -> Option<(u32, u32)> {
    let id = |text: &str| {
        if text == "root" {
            Some(0)
        } else {
            text.parse().ok()
        }
    };
    let (user, group) = user.split_once(':').unwrap_or((user, user));
    id(user).zip(id(group))
}
