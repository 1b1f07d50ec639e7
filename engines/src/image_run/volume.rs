//! `--volume`, as `docker run` reads it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use orka_host::{Printable, user_file};
use orka_image::Image;
use orka_policy::{Job, Project, Share};
use orka_runtime::subordinate::SubordinateIds;

use super::{ImageRun, Occasion};
use crate::Error;

/// Docker's options that ask for nothing on this engine: SELinux labels, and caching on macOS.
const PASSED_OVER: [&[u8]; 6] = [b"rw", b"z", b"Z", b"cached", b"delegated", b"consistent"];

/// `[SOURCE:]DEST[:OPTIONS]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    source: Source,
    dest: PathBuf,
    is_writable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Source {
    Host(PathBuf),
    /// A directory of ours, which lasts from run to run.
    Named(String),
    /// The image's own directory, which takes writes for one run.
    Unnamed,
}

impl Volume {
    pub fn parse(text: &OsStr) -> Result<Self, &'static str> {
        let mut parts = Vec::from_iter(text.as_bytes().split(|&byte| byte == b':'));
        let has_options = parts.len() > 1;
        let options = parts.pop_if(|last| has_options && !last.starts_with(b"/"));
        let path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
        let dest = path(parts.pop().unwrap_or_default());
        if !dest.is_absolute()
            || dest.file_name().is_none()
            || dest.components().any(|part| part == Component::ParentDir)
        {
            return Err("write SOURCE:DEST, where DEST is an absolute path below / with no ..");
        }
        let mut is_writable = true;
        for option in options
            .into_iter()
            .flat_map(|all| all.split(|&byte| byte == b','))
        {
            match option {
                b"ro" => is_writable = false,
                _ if PASSED_OVER.contains(&option) => {}
                _ => return Err("write SOURCE:DEST[:ro], where DEST is an absolute path"),
            }
        }
        let source = parts.join(&b':');
        let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.-".contains(byte);
        let source = match source.first() {
            None if parts.is_empty() && is_writable => Source::Unnamed,
            None => return Err("SOURCE is missing; write SOURCE:DEST"),
            Some(first) if first.is_ascii_alphanumeric() && source.iter().all(is_name) => {
                Source::Named(String::from_utf8_lossy(&source).into_owned())
            }
            Some(_) => Source::Host(path(&source)),
        };
        Ok(Self {
            source,
            dest,
            is_writable,
        })
    }
}

/// The places of the volumes that have no source.
pub(super) fn unnamed(volumes: &[Volume]) -> impl Iterator<Item = &Path> {
    let unnamed = volumes
        .iter()
        .filter(|volume| volume.source == Source::Unnamed);
    unnamed.map(|volume| volume.dest.as_path())
}

/// Where `dest` leads in the image. Shadows follow no link, so a mount has to be made there.
pub(super) fn real_path(image: Option<&Image>, dest: &Path) -> Result<PathBuf, Error> {
    let place = image.map_or(Some(dest.to_owned()), |image| Some(image.place(dest)?.real));
    place.ok_or_else(|| {
        Error::Refused(format!(
            "{} cannot be a volume, because the image has a file in the way; choose another place",
            Printable(dest)
        ))
    })
}

/// Gives `job` a share for each volume that has a source, and makes the sources that are missing.
pub(super) fn add_to(
    job: &mut Job,
    run: &ImageRun,
    image: Option<&Image>,
    occasion: Occasion<'_>,
) -> Result<(), Error> {
    let caller = occasion.caller;
    let may_write = run.job.project != Project::ReadOnly && !run.job.discard_writes;
    for volume in &run.volumes {
        let dest = real_path(image, &volume.dest)?;
        let (host, first_content) = match &volume.source {
            Source::Unnamed => continue,
            Source::Host(path) => (caller.current_directory.join(path), None),
            Source::Named(name) => {
                if caller.current_directory.join(name).exists() {
                    occasion.progress.note(&format!(
                        "--volume {name} is a volume of that name; for the one in this directory, write ./{name}"
                    ));
                }
                let in_image =
                    image.map(|image| image.root.join(dest.strip_prefix("/").unwrap_or(&dest)));
                (
                    caller.data_directory().join("volumes").join(name),
                    Some(in_image),
                )
            }
        };
        // A missing source of a read-only volume is more likely a mistake than a place for results.
        if host.symlink_metadata().is_err() && (volume.is_writable || first_content.is_some()) {
            if occasion.is_dry {
                (caller.notify)(&format!(
                    "{} would be made, and shown at {}",
                    Printable(&host),
                    Printable(&dest)
                ));
                continue;
            }
            match first_content {
                Some(original) => make_named(&host, original.as_deref()),
                None => user_file::make_directory(&host, 0o777),
            }
            .map_err(Error::io("make the volume", &host))?;
        }
        if volume.is_writable && may_write && !occasion.is_dry {
            take_back_after_kill(&host);
        }
        job.shares.push(Share {
            host,
            dest: Some(dest),
            writable: volume.is_writable && may_write,
        });
    }
    for inner in unnamed(&run.volumes) {
        let real = real_path(image, inner)?;
        if job
            .shares
            .iter()
            .flat_map(|share| &share.dest)
            .any(|outer| real.starts_with(outer))
        {
            return Err(Error::Refused(format!(
                "--volume {0} lies in another volume, so it needs a name; write --volume NAME:{0}",
                Printable(inner)
            )));
        }
    }
    Ok(())
}

/// A run that was killed has not given its files back. If that closes the whole volume to the caller,
/// it could not be searched for secrets, and so would be hidden.
fn take_back_after_kill(volume: &Path) {
    if volume
        .read_dir()
        .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        && let (Ok(ids), Ok(real)) = (SubordinateIds::of_caller(), volume.canonicalize())
        && real.metadata().is_ok_and(|found| ids.own(&found))
    {
        // After a failure the launch says that the volume is hidden.
        let _ = ids.take_back(&[real], std::time::SystemTime::UNIX_EPOCH);
    }
}

/// A new volume starts as a copy of the image's directory, if there is one. It appears whole or not at all.
fn make_named(volume: &Path, original: Option<&Path>) -> io::Result<()> {
    user_file::make_private_directory(volume.parent().unwrap_or(volume))?;
    let draft = user_file::draft_of(volume);
    let made = match original.filter(|original| {
        original
            .symlink_metadata()
            .is_ok_and(|found| found.is_dir())
    }) {
        Some(original) => copy_tree(original, &draft),
        None => fs::create_dir(&draft),
    };
    made.and_then(|()| fs::rename(&draft, volume))
        .or_else(|error| {
            let _ = fs::remove_dir_all(&draft);
            // Another run may have made it meanwhile.
            if volume.is_dir() { Ok(()) } else { Err(error) }
        })
}

fn copy_tree(original: &Path, copy: &Path) -> io::Result<()> {
    let mut pending = vec![(original.to_owned(), copy.to_owned())];
    while let Some((original, copy)) = pending.pop() {
        let found = original.symlink_metadata()?;
        if found.is_symlink() {
            std::os::unix::fs::symlink(original.read_link()?, copy)?;
        } else if found.is_dir() {
            fs::create_dir(&copy)?;
            fs::set_permissions(&copy, found.permissions())?;
            for entry in original.read_dir()? {
                let name = entry?.file_name();
                pending.push((original.join(&name), copy.join(name)));
            }
        } else {
            fs::copy(original, copy)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn volumes_are_read_as_docker_reads_them() {
        let host = |path: &str| Source::Host(path.into());
        for (text, source, is_writable) in [
            (".:/d", host("."), true),
            ("/a:b:/d:ro,Z", host("/a:b"), false),
            ("sub/dir:/d:rw", host("sub/dir"), true),
            ("data.1:/d", Source::Named("data.1".into()), true),
            ("/d", Source::Unnamed, true),
        ] {
            let dest = "/d".into();
            assert_eq!(
                Volume::parse(text.as_ref()),
                Ok(Volume {
                    source,
                    dest,
                    is_writable
                })
            );
        }
        for text in [
            "",
            "d",
            "/a:d",
            ":/d",
            "/a:/",
            "/a:/d/../e",
            "/a:/d:readonly",
            "/d:ro",
        ] {
            assert!(Volume::parse(text.as_ref()).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn no_volume_that_ends_in_ro_is_writable(text in "[a/.:,]{0,10}:ro") {
            prop_assert!(!Volume::parse(text.as_ref()).is_ok_and(|volume| volume.is_writable));
        }
    }
}
