//! Which of many patterns a name can fit, in a time that does not grow with their number.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::outline::Part;

/// Trying each of this many patterns is quicker than any search.
const FEW: usize = 8;
/// Tries that cost about as much as building the automaton, for each pattern in it.
const TRIES_PER_PATTERN: usize = 200;

#[derive(Debug, Default)]
pub(super) struct Prefilter {
    names_seen: AtomicUsize,
    /// `None` within if there is too much text for one.
    automaton: OnceLock<Option<AhoCorasick>>,
}

impl Prefilter {
    /// Calls `each` with the position of every one of `parts` that `name` fits, and of some others.
    /// `parts` must be the same each time.
    pub(super) fn for_each_candidate<'a, E>(
        &self,
        parts: impl ExactSizeIterator<Item = &'a Part>,
        name: &[u8],
        mut each: impl FnMut(usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut all = 0..parts.len();
        let is_worth_it = all.len() > FEW
            && (self.automaton.get().is_some()
                || self.names_seen.fetch_add(1, Ordering::Relaxed) > TRIES_PER_PATTERN);
        let build = || {
            let mut builder = AhoCorasick::builder();
            builder.kind(Some(AhoCorasickKind::ContiguousNFA));
            builder.prefilter(false).build(parts.map(clue)).ok()
        };
        match is_worth_it.then(|| self.automaton.get_or_init(build)) {
            Some(Some(automaton)) => automaton
                .find_overlapping_iter(&[b"/", name, b"/"].concat())
                .try_for_each(|found| each(found.pattern().as_usize())),
            _ => all.try_for_each(&mut each),
        }
    }
}

/// The longest text that is in each name that fits `part`, with a slash on either side of the name.
fn clue(part: &Part) -> Vec<u8> {
    let mut runs = match part {
        Part::AnyDepth => vec![Vec::new()],
        Part::Name(runs) => runs.clone(),
    };
    if let (Part::Name(_), Some(last)) = (part, runs.last_mut()) {
        last.push(b'/');
    }
    runs[0].insert(0, b'/');
    runs.into_iter().max_by_key(Vec::len).unwrap_or_default()
}
