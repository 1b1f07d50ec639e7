//! Who a command runs as, according to an image's `/etc/passwd` and `/etc/group`.
//!
//! Programs such as ssh and `whoami` fail for a user who is not in those files, so entries are
//! made for the ids that they lack.

use std::path::PathBuf;

use crate::Image;
use crate::error::{Result, refuse};

const PASSWD: &str = "/etc/passwd";
const GROUP: &str = "/etc/group";
/// For a user or a group that the image lacks.
const NAME: &str = "worker";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    /// The other groups that list the user.
    pub groups: Vec<u32>,
    pub home: PathBuf,
    /// Whether the image lacks the user, and so probably the home.
    pub is_new: bool,
    /// The files to show in place of the image's, with their content.
    pub files: Vec<(PathBuf, Vec<u8>)>,
}

impl Image {
    /// The account for `USER[:GROUP]`, each of which is a name or an id. A new user gets `home`.
    pub fn account(&self, user: &str, home: &str) -> Result<Account> {
        let [users, groups] =
            [PASSWD, GROUP].map(|path| Table(self.read(path).unwrap_or_default()));
        Account::find(user, home, &users, &groups)
    }
}

impl Account {
    /// As [`Image::account`], for an image with neither file.
    pub fn without_image(user: &str, home: &str) -> Result<Self> {
        Self::find(user, home, &Table::default(), &Table::default())
    }

    fn find(wanted: &str, home: &str, users: &Table, groups: &Table) -> Result<Self> {
        let (user, group) = wanted.split_once(':').unwrap_or((wanted, ""));
        let (uid, row) = users.find(user, "user", PASSWD)?;
        let mut account = Self {
            uid,
            gid: row.as_ref().and_then(|row| row.number(3)).unwrap_or(uid),
            is_new: row.is_none(),
            ..Self::default()
        };
        if !group.is_empty() {
            account.gid = groups.find(group, "group", GROUP)?.0;
        } else if let Some(user) = &row {
            let lists_user =
                |group: &Row| group.field(3).split(',').any(|one| one == user.field(0));
            let listing = groups.rows().filter(lists_user);
            account.groups = listing.filter_map(|group| group.number(2)).collect();
        }
        let gid = account.gid;
        account.home = match &row {
            Some(row) if row.field(5).starts_with('/') => row.field(5).into(),
            Some(_) => "/".into(),
            None => {
                let home = if uid == 0 { "/root" } else { home };
                let content = users.with(uid, &format!("{gid}::{home}:/bin/sh"));
                account.files.push((PASSWD.into(), content));
                home.into()
            }
        };
        if groups.rows().all(|row| row.number(2) != Some(gid)) {
            account.files.push((GROUP.into(), groups.with(gid, "")));
        }
        Ok(account)
    }
}

/// The content of either file. A row starts with a name, a password and an id.
#[derive(Default)]
struct Table(Vec<u8>);

struct Row<'a>(std::borrow::Cow<'a, str>);

impl Row<'_> {
    fn field(&self, index: usize) -> &str {
        self.0.split(':').nth(index).unwrap_or_default()
    }

    fn number(&self, index: usize) -> Option<u32> {
        parse_id(self.field(index))
    }
}

/// The highest number is no id: to the kernel it means "leave unchanged".
fn parse_id(text: &str) -> Option<u32> {
    let id = text.parse().ok().filter(|&id| id != u32::MAX);
    id.filter(|_| !text.starts_with('+'))
}

impl Table {
    fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let lines = self.0.split(|&byte| byte == b'\n');
        lines.map(|line| Row(String::from_utf8_lossy(line.trim_ascii())))
    }

    /// The id that `wanted` stands for, and its row if it has one.
    fn find(&self, wanted: &str, kind: &str, path: &str) -> Result<(u32, Option<Row<'_>>)> {
        if let Some(id) = parse_id(wanted) {
            return Ok((id, self.rows().find(|row| row.number(2) == Some(id))));
        }
        let mut named = self.rows().filter(|row| row.field(0) == wanted);
        match named.find_map(|row| Some((row.number(2)?, Some(row)))) {
            Some(found) => Ok(found),
            None if wanted == "root" => self.find("0", kind, path),
            None => {
                refuse!("the image's {path} has no {kind} {wanted:?}; give a name in it, or an id")
            }
        }
    }

    /// The content with one more row, whose fields after the id are `rest`.
    fn with(&self, id: u32, rest: &str) -> Vec<u8> {
        let mut name = if id == 0 { "root" } else { NAME }.to_owned();
        if self.rows().any(|row| row.field(0) == name) {
            name += &id.to_string();
        }
        let mut content = self.0.clone();
        content.extend(content.last().filter(|&&last| last != b'\n').map(|_| b'\n'));
        content.extend(format!("{name}:x:{id}:{rest}\n").bytes());
        content
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn find(user: &str) -> Result<Account> {
        let users = Table("db:x:70:71::/var/db:/bin/sh\r\nworker:x:5:5:::".into());
        Account::find(
            user,
            "/h",
            &users,
            &Table("db:x:71:\ntls:x:9:a,db\n".into()),
        )
    }

    #[test]
    fn a_user_is_found_by_name_or_id() {
        for (user, ids, groups, home) in [
            ("db", (70, 71), &[9][..], "/var/db"),
            ("70", (70, 71), &[9], "/var/db"),
            ("db:tls", (70, 9), &[], "/var/db"),
            ("root", (0, 0), &[], "/root"),
            ("1234:71", (1234, 71), &[], "/h"),
        ] {
            let found = find(user).unwrap();
            assert_eq!((found.uid, found.gid), ids, "{user}");
            assert_eq!((&found.groups[..], found.home), (groups, home.into()));
        }
        for user in ["", "nobody", "db:nogroup", "-1", "+1", "4294967295"] {
            assert!(find(user).is_err(), "{user}");
        }
    }

    #[test]
    fn a_new_entry_takes_no_name_that_is_in_use() {
        let files = find("8").unwrap().files;
        assert!(files[0].1.ends_with(b":::\nworker8:x:8:8::/h:/bin/sh\n"));
        assert!(files[1].1.ends_with(b",db\nworker:x:8:\n"));
    }

    proptest! {
        #[test]
        fn a_new_entry_is_found_again(table in "[a17:\n\r ]{0,30}", id in 0..20u32) {
            let extended = Table(Table(table.into()).with(id, ""));
            prop_assert!(extended.find(&id.to_string(), "", "").unwrap().1.is_some());
        }
    }
}
