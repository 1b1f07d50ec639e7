//! What a bwrap command line asks for. `lower` checks whether the options fit together.

use std::os::fd::RawFd;

use orka_runtime::sandbox::{Filter, Kinds};

use super::Word;
use super::environment::Environment;
use super::mounts::Mounts;
use crate::bwrap_table::FdOption;

pub struct Options {
    pub command: Vec<Word>,
    pub argv0: Option<Word>,
    pub unshare: Kinds,
    pub try_unshare_user: bool,
    pub disable_userns: bool,
    pub assert_userns_disabled: bool,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub hostname: Option<Word>,
    pub chdir: Option<Word>,
    pub environment: Environment,
    pub mounts: Mounts,
    pub lock_files: Vec<Word>,
    pub exec_label: Option<Word>,
    pub file_label: Option<Word>,
    pub filters: Vec<Filter>,
    pub new_session: bool,
    pub die_with_parent: bool,
    pub as_pid_1: bool,
    /// Each mask, in order, with whether it is added or dropped.
    pub capability_changes: Vec<(u64, bool)>,
    descriptors: Vec<(FdOption, RawFd)>,
}

impl Options {
    pub fn new() -> Self {
        Self {
            command: Vec::new(),
            argv0: None,
            unshare: Kinds::empty(),
            try_unshare_user: false,
            disable_userns: false,
            assert_userns_disabled: false,
            uid: None,
            gid: None,
            hostname: None,
            chdir: None,
            environment: Environment::inherited(),
            mounts: Mounts::default(),
            lock_files: Vec::new(),
            exec_label: None,
            file_label: None,
            filters: Vec::new(),
            new_session: false,
            die_with_parent: false,
            as_pid_1: false,
            capability_changes: Vec::new(),
            descriptors: Vec::new(),
        }
    }

    pub fn descriptor(&self, option: FdOption) -> Option<RawFd> {
        self.descriptors
            .iter()
            .find(|(filled, _)| *filled == option)
            .map(|(_, number)| *number)
    }

    pub fn set_descriptor(&mut self, option: FdOption, number: RawFd) {
        self.descriptors.retain(|(filled, _)| *filled != option);
        self.descriptors.push((option, number));
    }
}
