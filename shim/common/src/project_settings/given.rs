//! Which options the user has typed. They win over every settings file.

use clap::ArgMatches;
use clap::parser::ValueSource;
use orka_config::keys;

/// The keys of the network's allow-list.
pub const ALLOW_LIST: [&str; 3] = ["allow-host", "allow-port", "publish"];

/// The keys whose options are on the command line.
#[derive(Clone, Debug, Default)]
pub struct GivenOptions(Vec<&'static str>);

impl GivenOptions {
    pub fn of(matches: &ArgMatches) -> Self {
        let levels = std::iter::successors(Some(matches), |outer| Some(outer.subcommand()?.1));
        let mut given = Vec::new();
        for level in levels {
            let ids = level.ids().map(clap::Id::as_str);
            let ids = ids.filter(|id| level.value_source(id) == Some(ValueSource::CommandLine));
            given.extend(ids.filter_map(|id| Some(keys::find(&id.replace('_', "-"))?.name)));
        }
        Self(given)
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains(&key)
    }

    /// Whether the network's allow-list has an entry on the command line.
    pub fn has_allow_list(&self) -> bool {
        ALLOW_LIST.iter().any(|key| self.has(key))
    }
}
