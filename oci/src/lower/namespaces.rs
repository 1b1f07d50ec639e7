//! `linux.namespaces`, with the id mappings and time offsets that belong to them.

use std::path::Path;

use oci_spec::runtime::{self as spec, LinuxIdMapping, LinuxNamespaceType};
use orka_runtime::sandbox::{
    Existing, IdMaps, IdRange, IdRanges, Kinds, Namespaces, TIME, TimeOffset, User,
};
use orka_runtime::user_namespace;

use super::absolute;
use crate::config::{Linux, items};
use crate::error::{Attempt, Error, Result};

/// The namespaces that separate a container from its launcher.
pub(crate) struct Isolation {
    pub namespaces: Namespaces,
    /// The kinds in which it is not in the launcher's namespace.
    pub own: Kinds,
    /// Empty without a user namespace, and may be so for one that is joined.
    pub ranges: IdRanges,
}

impl Isolation {
    pub(crate) fn of(linux: &Linux<'_>) -> Result<Self> {
        let mut namespaces = Namespaces {
            create: Kinds::empty(),
            ..Namespaces::default()
        };
        let (mut listed, mut own) = (Kinds::empty(), Kinds::empty());
        for (index, namespace) in items(&linux.namespaces).iter().enumerate() {
            let field = format_args!("linux.namespaces[{index}]");
            // The values of oci-spec's enumeration are the clone flags.
            let kind = Kinds::from_bits_retain(namespace.typ() as i32);
            if listed.contains(kind) {
                return Err(Error::field(field, "that type is listed twice"));
            }
            listed |= kind;
            match namespace
                .path()
                .as_deref()
                .filter(|path| !path.as_os_str().is_empty())
            {
                None => namespaces.create |= kind,
                Some(path) if is_ours(absolute(field, path)?, namespace.typ(), field)? => continue,
                Some(path) => namespaces
                    .existing
                    .push((kind, Existing::Path(path.to_owned()))),
            }
            own |= kind;
        }
        let mut ranges = id_ranges("linux", &linux.uid_mappings, &linux.gid_mappings)?;
        // Only root can do without a user namespace. Like crun, we make one with the caller as its root.
        let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
        if !uid.is_root() && ranges.users.is_empty() {
            if !listed.contains(Kinds::CLONE_NEWUSER) {
                for kinds in [&mut listed, &mut own, &mut namespaces.create] {
                    *kinds |= Kinds::CLONE_NEWUSER;
                }
            }
            if namespaces.create.contains(Kinds::CLONE_NEWUSER) {
                let as_root = |outside| {
                    vec![IdRange {
                        inside: 0,
                        outside,
                        count: 1,
                    }]
                };
                (ranges.users, ranges.groups) = (as_root(uid.as_raw()), as_root(gid.as_raw()));
            }
        }
        let mut isolation = Self {
            namespaces,
            own,
            ranges,
        };
        isolation.map_ids(listed)?;
        isolation.namespaces.time_offsets = time_offsets(linux, isolation.namespaces.create)?;
        Ok(isolation)
    }

    pub(crate) fn has(&self, kind: Kinds) -> bool {
        self.own.contains(kind)
    }

    fn map_ids(&mut self, listed: Kinds) -> Result<()> {
        let IdRanges { users, groups } = &self.ranges;
        let (uid, gid) = (
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw(),
        );
        if !self.has(Kinds::CLONE_NEWUSER) {
            return if !listed.contains(Kinds::CLONE_NEWUSER) && !users.is_empty() {
                Err(Error::field(
                    "linux.uidMappings",
                    "they need a user namespace in linux.namespaces",
                ))
            } else if uid != 0 {
                let problem =
                    "only root can do without a user namespace; see `orka-run spec --rootless`";
                Err(Error::field("linux.namespaces", problem))
            } else {
                self.ranges = IdRanges::default();
                Ok(())
            };
        }
        let is_new = self.namespaces.create.contains(Kinds::CLONE_NEWUSER);
        match (users.as_slice(), groups.as_slice()) {
            ([], _) if is_new => {
                return Err(Error::field(
                    "linux.uidMappings",
                    "a new user namespace needs them",
                ));
            }
            ([user], [group])
                if is_new
                    && uid != 0
                    && (user.outside, user.count, group.outside, group.count)
                        == (uid, 1, gid, 1) =>
            {
                self.namespaces.id_maps = IdMaps::Caller {
                    uid: user.inside,
                    gid: group.inside,
                };
                return Ok(());
            }
            _ if is_new => self.namespaces.id_maps = IdMaps::Ranges(self.ranges.clone()),
            _ => {}
        }
        let lowest =
            |ranges: &[IdRange]| ranges.iter().map(|range| range.inside).min().unwrap_or(0);
        self.namespaces.builder = Some(User {
            uid: lowest(users),
            gid: lowest(groups),
        });
        Ok(())
    }

    /// [`ranges`](Self::ranges), or else those that a joined user namespace has.
    pub(super) fn actual_ranges(&self) -> Result<IdRanges> {
        let mut existing = self.namespaces.existing.iter();
        match existing.find(|(kind, _)| *kind == Kinds::CLONE_NEWUSER) {
            Some((_, Existing::Path(path))) if self.ranges.users.is_empty() => {
                user_namespace::id_ranges(path).on("read the ids of the user namespace", path)
            }
            _ => Ok(self.ranges.clone()),
        }
    }

    /// The launcher's id for the container's user `uid`, if that is known.
    pub(crate) fn host_user(&self, uid: u32) -> Option<u32> {
        if self.has(Kinds::CLONE_NEWUSER) {
            outside(&self.ranges.users, uid)
        } else {
            Some(uid)
        }
    }

    pub(super) fn check_user(&self, user: &spec::User) -> Result<()> {
        let groups = items(user.additional_gids())
            .iter()
            .map(|&gid| ("additionalGids", &self.ranges.groups, gid));
        let mut ids = [
            ("uid", &self.ranges.users, user.uid()),
            ("gid", &self.ranges.groups, user.gid()),
        ]
        .into_iter()
        .chain(groups);
        match ids.find(|(_, ranges, id)| !ranges.is_empty() && outside(ranges, *id).is_none()) {
            Some((field, _, id)) => Err(Error::field(
                format_args!("process.user.{field}"),
                format_args!("{id} is not mapped in the user namespace"),
            )),
            None => Ok(()),
        }
    }
}

pub(crate) fn outside(ranges: &[IdRange], id: u32) -> Option<u32> {
    let within = |range: &IdRange| {
        id.checked_sub(range.inside)
            .filter(|&offset| offset < range.count)
    };
    ranges
        .iter()
        .find_map(|range| Some(range.outside + within(range)?))
}

/// Whether `path`, which must be a namespace, is the launcher's own of that type.
fn is_ours(path: &Path, kind: LinuxNamespaceType, field: std::fmt::Arguments<'_>) -> Result<bool> {
    let theirs = rustix::fs::stat(path).on(&format!("find {field} at"), path)?;
    let own = format!("/proc/self/ns/{kind}");
    let own = rustix::fs::stat(&own).on("find", own.as_ref())?;
    if theirs.st_dev != own.st_dev {
        return Err(Error::field(
            field,
            format_args!("{path:?} is not a namespace"),
        ));
    }
    Ok(theirs.st_ino == own.st_ino)
}

/// Both lists are empty, or neither. `parent` is the path of the object that holds them.
pub(super) fn id_ranges(
    parent: &str,
    users: &Option<Vec<LinuxIdMapping>>,
    groups: &Option<Vec<LinuxIdMapping>>,
) -> Result<IdRanges> {
    let convert = |name, mappings: &[LinuxIdMapping], other: &[LinuxIdMapping]| {
        if mappings.is_empty() && !other.is_empty() {
            return Err(Error::field(
                format_args!("{parent}.{name}"),
                "give both uidMappings and gidMappings",
            ));
        }
        let convert = |(index, mapping): (usize, &LinuxIdMapping)| {
            let range = IdRange {
                inside: mapping.container_id(),
                outside: mapping.host_id(),
                count: mapping.size(),
            };
            if range.count == 0
                || range
                    .inside
                    .max(range.outside)
                    .checked_add(range.count)
                    .is_none()
            {
                return Err(Error::field(
                    format_args!("{parent}.{name}[{index}]"),
                    "the range is empty, or goes past the last id",
                ));
            }
            Ok(range)
        };
        mappings.iter().enumerate().map(convert).collect()
    };
    Ok(IdRanges {
        users: convert("uidMappings", items(users), items(groups))?,
        groups: convert("gidMappings", items(groups), items(users))?,
    })
}

fn time_offsets(linux: &Linux<'_>, created: Kinds) -> Result<Vec<TimeOffset>> {
    let convert = |(name, offset): (&String, &spec::LinuxTimeOffset)| {
        let field = format_args!("linux.timeOffsets.{name}");
        let clock = match name.as_str() {
            _ if !created.contains(TIME) => {
                return Err(Error::field(field, "it needs a new time namespace"));
            }
            "monotonic" => libc::CLOCK_MONOTONIC,
            "boottime" => libc::CLOCK_BOOTTIME,
            _ => return Err(Error::field(field, "the clocks are monotonic and boottime")),
        };
        Ok(TimeOffset {
            clock,
            seconds: offset.secs().unwrap_or(0),
            nanoseconds: offset.nanosecs().unwrap_or(0),
        })
    };
    linux.time_offsets.iter().flatten().map(convert).collect()
}
