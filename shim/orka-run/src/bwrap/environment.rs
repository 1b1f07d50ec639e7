//! The command's environment, edited in the order that the options come.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::Word;

/// The variables are borrowed and not copied, because a copy of a cleared value would stay readable
/// in init's memory.
pub struct Environment {
    /// In order; `None` where one was removed.
    variables: Vec<Option<(Word, Word)>>,
    /// Where each name is in `variables`. Made when first needed.
    positions: Option<BTreeMap<Word, usize>>,
}

impl Environment {
    pub fn inherited() -> Self {
        Self {
            variables: orka_host::program::environment()
                .into_iter()
                .map(Some)
                .collect(),
            positions: None,
        }
    }

    pub fn clear(&mut self) {
        *self = Self {
            variables: Vec::new(),
            positions: None,
        };
    }

    /// Sets `name`, or with `None` removes it. Returns false if setenv(3) would refuse the name.
    pub fn set(&mut self, name: Word, value: Option<Word>) -> bool {
        if name.is_empty() || name.as_encoded_bytes().contains(&b'=') {
            return false;
        }
        let Self {
            variables,
            positions,
        } = self;
        let positions = positions.get_or_insert_with(|| {
            let mut positions = BTreeMap::new();
            // Keep only the first variable of each name. It is the one that getenv(3) finds, and
            // removing the name must not uncover another.
            for (position, variable) in variables.iter_mut().enumerate() {
                variable
                    .take_if(|(name, _)| *positions.entry(*name).or_insert(position) != position);
            }
            positions
        });
        let position = *positions.entry(name).or_insert(variables.len());
        variables.resize(variables.len().max(position + 1), None);
        variables[position] = value.map(|value| (name, value));
        if value.is_none() {
            positions.remove(name);
        }
        true
    }

    pub fn get(&self, name: &str) -> Option<Word> {
        self.variables
            .iter()
            .flatten()
            .find(|(other, _)| *other == name)
            .map(|(_, value)| *value)
    }

    pub fn to_vec(&self) -> Vec<(OsString, OsString)> {
        self.variables
            .iter()
            .flatten()
            .map(|&(name, value)| (name.to_owned(), value.to_owned()))
            .collect()
    }
}
