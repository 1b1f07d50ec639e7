//! Finds the verdict for a call number: a balanced tree over ranges of equal verdict.

use super::graph::{Graph, Jump, NodeId, Test, Word};

/// A lone number inside a range costs one equality test in place of two bounds. A leaf takes only
/// a few, because they are tested one after another.
const MAX_EXCEPTIONS: usize = 3;

/// The verdict from `start` up to the next range.
#[derive(Clone, Copy)]
struct Range {
    start: u32,
    verdict: NodeId,
}

/// Verdicts for ascending call numbers. Neighbours always differ.
#[derive(Default)]
pub(super) struct Ranges(Vec<Range>);

impl Ranges {
    /// Sets the verdict from `start` on. No earlier `start` may be higher.
    pub fn set_from(&mut self, start: u32, verdict: NodeId) {
        self.0.pop_if(|last| last.start == start);
        if self.0.last().is_none_or(|last| last.verdict != verdict) {
            self.0.push(Range { start, verdict });
        }
    }

    /// The search over at least one range. Numbers below the first count as part of it.
    pub fn into_tree(self, graph: &mut Graph) -> NodeId {
        let mut leaves = Vec::with_capacity(self.0.len());
        let mut rest = self.0.as_slice();
        while let Some(&Range {
            start,
            verdict: usual,
        }) = rest.first()
        {
            let (leaf, after) = rest.split_at(leaf_len(rest));
            let exceptions = leaf.iter().rev().filter(|range| range.verdict != usual);
            let verdict = exceptions.fold(usual, |otherwise, exception| {
                let test = Test::new(Word::NUMBER, Jump::Equal, exception.start);
                graph.branch(test, exception.verdict, otherwise)
            });
            leaves.push(Range { start, verdict });
            rest = after;
        }
        bisect(graph, &leaves)
    }
}

/// How many ranges at the front have the first one's verdict, but for a few lone numbers.
fn leaf_len(ranges: &[Range]) -> usize {
    let (mut len, mut exceptions) = (1, 0);
    for (index, range) in ranges.iter().enumerate().skip(1) {
        let is_lone = ranges
            .get(index + 1)
            .is_some_and(|next| next.start - range.start == 1);
        if range.verdict == ranges[0].verdict {
            len = index + 1;
        } else if is_lone && exceptions < MAX_EXCEPTIONS {
            exceptions += 1;
        } else {
            break;
        }
    }
    len
}

fn bisect(graph: &mut Graph, leaves: &[Range]) -> NodeId {
    if let [leaf] = leaves {
        return leaf.verdict;
    }
    let (lower, upper) = leaves.split_at(leaves.len() / 2);
    let (no, yes) = (bisect(graph, lower), bisect(graph, upper));
    graph.branch(
        Test::new(Word::NUMBER, Jump::GreaterOrEqual, upper[0].start),
        yes,
        no,
    )
}
