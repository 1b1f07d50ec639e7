//! How a stored image's configuration becomes part of a native job, for Tasks and `orka image run`.

use std::path::{Path, PathBuf};

use orka_image::{Account, Config, Image};
use orka_policy::{ImageRoot, Job, Variable};

/// What container engines use for an image that sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The configuration of `image`, which is `None` in a dry run if it has yet to be pulled.
pub(crate) fn config_of(image: Option<&Image>) -> Config {
    let unknown = || Config {
        cmd: vec!["(the image's)".into()],
        ..Config::default()
    };
    image.map_or_else(unknown, |image| image.config.clone())
}

/// Gives `job` the image's variables, and its working directory unless it has one. Returns a
/// read-only root for `account`. `name` stands for an image that has yet to be pulled.
pub(crate) fn configure(
    job: &mut Job,
    name: &str,
    image: Option<&Image>,
    account: Account,
) -> ImageRoot {
    let config = config_of(image);
    let from_image = config.env.iter().filter_map(|entry| entry.split_once('='));
    let defaults = [("PATH", DEFAULT_PATH)].into_iter().chain(from_image);
    job.variables.splice(
        ..0,
        defaults.map(|(name, value)| Variable {
            name: name.into(),
            value: Some(value.into()),
        }),
    );
    let mut new_workdir = None;
    if job.workdir.is_none() {
        let workdir = PathBuf::from(config.working_dir);
        new_workdir = image.and_then(|image| missing_workdir(image, &workdir));
        job.workdir = new_workdir.clone().or(Some(workdir));
    }
    ImageRoot {
        directory: image
            .map_or(Path::new(name), |image| &image.root)
            .to_owned(),
        uid: account.uid,
        gid: account.gid,
        files: account.files,
        new_workdir,
        ..ImageRoot::default()
    }
}

/// Engines make a working directory that the image lacks, or that a fresh mount hides. This is the
/// real path at which that has to be done.
pub(crate) fn missing_workdir(image: &Image, workdir: &Path) -> Option<PathBuf> {
    workdir.parent()?;
    let place = image.place(workdir)?;
    let is_covered = ["/tmp", "/dev", crate::task::HOME]
        .iter()
        .any(|cover| place.real.starts_with(cover));
    (!place.exists || is_covered).then_some(place.real)
}
