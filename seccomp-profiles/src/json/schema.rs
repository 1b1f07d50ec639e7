//! The shape of a profile. Go writes `null` for an empty list, so every list is optional.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::words::{AbiName, CapabilityName, Errno, HostArchName, KernelVersion, Text};
use crate::compile::check_conditions;
use crate::profile::{Action, Comparison, Condition, Flag};
use crate::syscall::Syscall;

const EPERM: u16 = 1;

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a seccomp profile: an object with `defaultAction`"
)]
pub(super) struct Document<'a> {
    default_action: ActionName,
    default_errno_ret: Option<Errno>,
    default_errno: Option<Errno>,
    pub architectures: Option<Vec<AbiName>>,
    pub arch_map: Option<Vec<ArchMapRow>>,
    pub flags: Option<Vec<Flag>>,
    pub listener_path: Option<String>,
    pub listener_metadata: Option<String>,
    #[serde(borrow)]
    pub syscalls: Option<Vec<Entry<'a>>>,
    #[serde(rename = "comment")]
    _comment: Option<IgnoredAny>,
}

impl Document<'_> {
    pub fn default_action(&self) -> Action {
        self.default_action
            .with(self.default_errno, self.default_errno_ret)
    }
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "an object with `architecture` and `subArchitectures`"
)]
pub(super) struct ArchMapRow {
    pub architecture: AbiName,
    pub sub_architectures: Option<Vec<AbiName>>,
}

/// One element of `syscalls`.
#[derive(Deserialize)]
#[serde(try_from = "EntryFields<'a>", bound(deserialize = "'de: 'a"))]
pub(super) struct Entry<'a> {
    pub names: Names<'a>,
    pub action: Action,
    pub conditions: Vec<Condition>,
    pub includes: Filter,
    pub excludes: Filter,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a rule: an object with `names` and `action`"
)]
struct EntryFields<'a> {
    #[serde(borrow)]
    name: Option<Text<'a>>,
    #[serde(borrow)]
    names: Option<Names<'a>>,
    action: ActionName,
    errno_ret: Option<Errno>,
    errno: Option<Errno>,
    args: Option<Vec<Argument>>,
    includes: Option<Filter>,
    excludes: Option<Filter>,
    #[serde(rename = "comment")]
    _comment: Option<IgnoredAny>,
}

impl<'a> TryFrom<EntryFields<'a>> for Entry<'a> {
    type Error = String;

    fn try_from(fields: EntryFields<'a>) -> Result<Self, String> {
        let names = match (fields.name.filter(|name| !name.0.is_empty()), fields.names) {
            (None, Some(names)) => names,
            (None, None) => return Err("the rule that ends here names no call; add `names`".into()),
            (Some(name), names) => {
                let mut names = names.unwrap_or_default();
                if !names.known.is_empty() || !names.unknown.is_empty() {
                    return Err(
                        "the rule that ends here has both `name` and `names`; keep one".into(),
                    );
                }
                names.push(name.0)?;
                names
            }
        };
        let conditions: Vec<Condition> =
            fields.args.into_iter().flatten().map(Into::into).collect();
        check_conditions(&conditions)?;
        Ok(Entry {
            names,
            action: fields.action.with(fields.errno, fields.errno_ret),
            conditions,
            includes: fields.includes.unwrap_or_default(),
            excludes: fields.excludes.unwrap_or_default(),
        })
    }
}

/// Names are looked up as they are read, so the known ones are never stored as text.
#[derive(Default)]
pub(super) struct Names<'a> {
    pub known: Vec<Syscall>,
    pub unknown: Vec<Cow<'a, str>>,
}

impl<'a> Names<'a> {
    /// An unknown name may be a newer or foreign call, but only if it is written like one.
    fn push(&mut self, name: Cow<'a, str>) -> Result<(), String> {
        let is_name_byte = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        match Syscall::from_name(&name) {
            Some(call) => self.known.push(call),
            None if name.bytes().all(is_name_byte) => self.unknown.push(name),
            None => {
                return Err(format!(
                    "{name:?} is not a system call's name; \
                     give each name its own string, in lower case and without spaces"
                ));
            }
        }
        Ok(())
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Names<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Names::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Names<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of system call names")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(Text(name)) = list.next_element()? {
            self.push(name).map_err(de::Error::custom)?;
        }
        Ok(self)
    }
}

#[derive(Default, Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "an object with `caps`, `arches` or `minKernel`"
)]
pub(super) struct Filter {
    pub caps: Option<Vec<CapabilityName>>,
    pub arches: Option<Vec<HostArchName>>,
    pub min_kernel: Option<KernelVersion>,
}

#[derive(Clone, Copy, Deserialize)]
enum ActionName {
    #[serde(rename = "SCMP_ACT_KILL_PROCESS")]
    KillProcess,
    #[serde(rename = "SCMP_ACT_KILL_THREAD", alias = "SCMP_ACT_KILL")]
    KillThread,
    #[serde(rename = "SCMP_ACT_TRAP")]
    Trap,
    #[serde(rename = "SCMP_ACT_ERRNO")]
    Errno,
    #[serde(rename = "SCMP_ACT_NOTIFY")]
    Notify,
    #[serde(rename = "SCMP_ACT_TRACE")]
    Trace,
    #[serde(rename = "SCMP_ACT_LOG")]
    Log,
    #[serde(rename = "SCMP_ACT_ALLOW")]
    Allow,
}

impl ActionName {
    /// As in Podman, the errno given by name wins over the one given by number.
    fn with(self, by_name: Option<Errno>, by_number: Option<Errno>) -> Action {
        let errno = [by_name, by_number]
            .into_iter()
            .find_map(|errno| errno?.0)
            .unwrap_or(EPERM);
        match self {
            ActionName::KillProcess => Action::KillProcess,
            ActionName::KillThread => Action::KillThread,
            ActionName::Trap => Action::Trap,
            ActionName::Errno => Action::Errno(errno),
            ActionName::Notify => Action::Notify,
            ActionName::Trace => Action::Trace(errno),
            ActionName::Log => Action::Log,
            ActionName::Allow => Action::Allow,
        }
    }
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a condition: an object with `index`, `op` and `value`"
)]
struct Argument {
    index: u8,
    op: Operator,
    value: u64,
    value_two: Option<u64>,
    #[serde(rename = "comment")]
    _comment: Option<IgnoredAny>,
}

#[derive(Deserialize)]
enum Operator {
    #[serde(rename = "SCMP_CMP_NE")]
    NotEqual,
    #[serde(rename = "SCMP_CMP_LT")]
    Less,
    #[serde(rename = "SCMP_CMP_LE")]
    LessOrEqual,
    #[serde(rename = "SCMP_CMP_EQ")]
    Equal,
    #[serde(rename = "SCMP_CMP_GE")]
    GreaterOrEqual,
    #[serde(rename = "SCMP_CMP_GT")]
    Greater,
    #[serde(rename = "SCMP_CMP_MASKED_EQ")]
    MaskedEqual,
}

impl From<Argument> for Condition {
    fn from(
        Argument {
            index,
            op,
            value,
            value_two,
            ..
        }: Argument,
    ) -> Condition {
        let (comparison, value) = match op {
            Operator::NotEqual => (Comparison::NotEqual, value),
            Operator::Less => (Comparison::Less, value),
            Operator::LessOrEqual => (Comparison::LessOrEqual, value),
            Operator::Equal => (Comparison::Equal, value),
            Operator::GreaterOrEqual => (Comparison::GreaterOrEqual, value),
            Operator::Greater => (Comparison::Greater, value),
            Operator::MaskedEqual => (Comparison::MaskedEqual(value), value_two.unwrap_or(0)),
        };
        Condition {
            index,
            comparison,
            value,
        }
    }
}
