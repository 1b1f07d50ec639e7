//! One command in an image on the native engine: who it runs as, and where it can write.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use orka_host::Printable;
use orka_image::{Access, Account, Config, Image, Reference, Store, ThrowawayDirectory};
use orka_policy::{ImageWrites, Job};
use orka_runtime::sandbox::User;
use orka_runtime::subordinate::SubordinateIds;

use super::{ImageRun, Occasion, Prepared, Pull, volume};
use crate::runner::image_store;
use crate::task::{HOME, ID};
use crate::{Error, Target, image_root};

/// apt downloads as a user of its own, and gives up if it cannot become that user.
const APT_AS_ROOT: (&str, &str) = (
    "/etc/apt/apt.conf.d/99orka",
    "APT::Sandbox::User \"root\";\n",
);

/// The parts of the store that a job uses, which are released or removed with this value.
#[derive(Default)]
pub(super) struct Held {
    _writes: Option<ThrowawayDirectory>,
    _image: Option<Image>,
}

pub(super) fn prepare(
    run: &ImageRun,
    mut job: Job,
    occasion: Occasion<'_>,
) -> Result<Prepared, Error> {
    let store = image_store(occasion.caller)?.for_platform(run.platform.clone());
    let stored = get(run, &store, occasion)?;
    let (image, config) = (stored.as_ref(), image_root::config_of(stored.as_ref()));
    job.command = command(run, &config)?;
    volume::add_to(&mut job, run, image, occasion)?;

    let named_user = run
        .user
        .as_deref()
        .or(Some(&*config.user).filter(|user| !user.is_empty()));
    let account = account(named_user, image)?;
    let (user, groups) = (
        User {
            uid: account.uid,
            gid: account.gid,
        },
        account.groups.clone(),
    );
    let places = writable_places(run, image, &config, named_user.map(|_| &*account.home))?;
    let workdir = job
        .workdir
        .take()
        .map(|given| Path::new("/").join(&config.working_dir).join(given));
    let new_workdir = image
        .zip(workdir.as_ref())
        .and_then(|(image, workdir)| image_root::missing_workdir(image, workdir));
    job.workdir = workdir;
    let mut root = image_root::configure(&mut job, &run.image, image, account);
    root.new_workdir = root.new_workdir.or(new_workdir);

    let ids = named_user.and_then(|_| subordinate_ids(run, &store, image, &user, occasion));
    let is_root_alone = user.uid == 0 && ids.is_none();
    if is_root_alone
        && image
            .and_then(|image| image.place(Path::new("/etc/apt")))
            .is_some_and(|apt| apt.exists)
    {
        root.files
            .push((APT_AS_ROOT.0.into(), APT_AS_ROOT.1.into()));
    }
    let mut writes = None;
    if let Some(image) = image.filter(|_| !occasion.is_dry) {
        let access = match ids {
            Some(ids) => Access::Among { user, ids },
            None => Access::Alone {
                user,
                open: &places,
            },
        };
        if !is_root_alone && (ids.is_some() || !run.is_writable) {
            root.access_layer = store.access_layer(image, &access, occasion.progress)?;
        }
        writes = (!places.is_empty())
            .then(|| store.throwaway_directory())
            .transpose()?;
    }
    if places.is_empty() {
        root.scratch = vec![HOME.into()];
    } else {
        root.writes = Some(ImageWrites {
            directory: writes.as_ref().map(|writes| writes.path().to_owned()),
            places,
            has_other_users: ids.is_some(),
            groups,
        });
    }
    job.root = Some(root);
    Ok(Prepared {
        job,
        target: Target::Native { oci_runtime: None },
        _held: Held {
            _writes: writes,
            _image: stored,
        },
    })
}

/// `None` in a dry run, for an image that has yet to be pulled.
fn get(run: &ImageRun, store: &Store, occasion: Occasion<'_>) -> Result<Option<Image>, Error> {
    let reference = Reference::parse(&run.image)?;
    Ok(match run.pull {
        // To read an archive, or another engine's store, is no pull.
        Pull::Never if reference.remote().is_some() => Some(store.find(&reference)?.ok_or_else(|| {
            Error::Refused(format!(
                "{reference} is not in the store; leave out --pull never, or run `orka image pull` first"
            ))
        })?),
        _ if occasion.is_dry => store.find(&reference)?,
        Pull::Always => Some(store.pull(&reference, occasion.progress)?),
        _ => Some(store.get(&reference, occasion.progress)?),
    })
}

fn command(run: &ImageRun, config: &Config) -> Result<Vec<OsString>, Error> {
    let words = |words: &[String]| Vec::from_iter(words.iter().map(OsString::from));
    let (mut command, mut arguments) = match &run.entrypoint {
        Some(entrypoint) => (vec![entrypoint.clone()], Vec::new()),
        None => (words(&config.entrypoint), words(&config.cmd)),
    };
    // This is how a Dockerfile, too, clears the entry point of its base.
    if command == [""] {
        command.clear();
    }
    if !run.arguments.is_empty() {
        arguments.clone_from(&run.arguments);
    }
    command.append(&mut arguments);
    match command.is_empty() {
        true => Err(Error::Refused(format!(
            "there is nothing to run in {}; put a command after its name",
            Printable(&run.image)
        ))),
        false => Ok(command),
    }
}

fn account(named_user: Option<&str>, image: Option<&Image>) -> Result<Account, Error> {
    let usual = format!("{ID}:{ID}");
    let user = named_user.unwrap_or(&usual);
    Ok(match image {
        Some(image) => image.account(user, HOME)?,
        // A name cannot be looked up before the image is pulled.
        None => {
            Account::without_image(user, HOME).or_else(|_| Account::without_image(&usual, HOME))?
        }
    })
}

/// The real paths of the image's directories that take writes. There are none if a Task's rules
/// are enough. `home` is that of a user who was named.
fn writable_places(
    run: &ImageRun,
    image: Option<&Image>,
    config: &Config,
    home: Option<&Path>,
) -> Result<Vec<PathBuf>, Error> {
    let mut places = Vec::from_iter(run.is_writable.then(|| PathBuf::from("/")));
    let declared = config.volumes.iter().map(Path::new);
    let mut wanted = Vec::from_iter(declared.chain(volume::unnamed(&run.volumes)));
    if places.is_empty() && wanted.is_empty() && home.is_none() {
        return Ok(places);
    }
    // Servers keep their sockets and locks in the first two.
    let usual = ["/run", "/var/run", "/var/tmp"].map(Path::new).into_iter();
    let exists = |path: &&Path| {
        image.is_none_or(|image| image.place(path).is_some_and(|place| place.exists))
    };
    let own_home = home.filter(|home| *home != Path::new(HOME) && *home != Path::new("/root"));
    wanted.extend(usual.chain(own_home).filter(exists));
    wanted.extend(own_home.is_none().then(|| home.unwrap_or(Path::new(HOME))));
    wanted.extend(run.workspace.as_ref().map(|_| Path::new(HOME)));
    for path in wanted {
        // A home may be `/`, and must not open the whole root.
        places.extend(Some(volume::real_path(image, path)?).filter(|real| real.parent().is_some()));
    }
    places.push("/tmp".into());
    places.sort();
    places.dedup();
    Ok(places)
}

/// The ids for the image's other users. If they cannot be had, this says what is missing.
fn subordinate_ids(
    run: &ImageRun,
    store: &Store,
    image: Option<&Image>,
    user: &User,
    occasion: Occasion<'_>,
) -> Option<SubordinateIds> {
    let missing = match SubordinateIds::of_caller() {
        Err(missing) => missing.to_string(),
        Ok(_) if image.is_some_and(|image| !store.has_owners(image)) => format!(
            "an earlier release stored the image without them; run `orka image pull {}`",
            Printable(&run.image)
        ),
        Ok(ids) => return Some(ids),
    };
    let for_root = match user.uid {
        0 => ", chown does nothing and su fails",
        _ => "",
    };
    occasion.progress.note(&format!(
        "the image's owners do not hold, so every file is user {}'s{for_root}: {missing}",
        user.uid
    ));
    None
}
