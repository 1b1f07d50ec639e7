//! Lowers conditions on 64-bit arguments to tests of 32-bit words.

use super::graph::{Fact, Graph, Jump, NodeId, Test, Word};
use crate::arch::Arch;
use crate::profile::{Comparison, Condition};

/// Goes to `pass` if all the conditions hold, else to `fail`.
pub(super) fn all_of(
    graph: &mut Graph,
    arch: Arch,
    conditions: &[Condition],
    pass: NodeId,
    fail: NodeId,
) -> NodeId {
    conditions.iter().rev().fold(pass, |pass, &condition| {
        lower(graph, arch, condition, pass, fail)
    })
}

/// Whether the condition masks away every bit. libseccomp reads such a one as absent.
pub(super) fn is_void(condition: &Condition, arch: Arch) -> bool {
    matches!(condition.comparison, Comparison::MaskedEqual(mask)
        if mask == 0 || (!arch.has_wide_arguments() && mask as u32 == 0))
}

fn lower(
    graph: &mut Graph,
    arch: Arch,
    condition: Condition,
    pass: NodeId,
    fail: NodeId,
) -> NodeId {
    let (jump, mask, yes, no) = match condition.comparison {
        Comparison::Equal => (Jump::Equal, u64::MAX, pass, fail),
        Comparison::NotEqual => (Jump::Equal, u64::MAX, fail, pass),
        Comparison::MaskedEqual(mask) => (Jump::Equal, mask, pass, fail),
        Comparison::Greater => (Jump::Greater, u64::MAX, pass, fail),
        Comparison::LessOrEqual => (Jump::Greater, u64::MAX, fail, pass),
        Comparison::GreaterOrEqual => (Jump::GreaterOrEqual, u64::MAX, pass, fail),
        Comparison::Less => (Jump::GreaterOrEqual, u64::MAX, fail, pass),
    };
    let (low, high) = Word::argument(condition.index);
    let (low_value, high_value) = (condition.value as u32, (condition.value >> 32) as u32);
    let low_test = match jump {
        Jump::Equal => equality(low, mask as u32, low_value),
        _ => (Test::new(low, jump, low_value), true),
    };
    if !arch.has_wide_arguments() {
        return expect(graph, low_test, yes, no);
    }

    // The low half decides only where the high halves are equal. Saying so lets a list of values
    // for one argument test the high half once.
    let high_equal = equality(high, (mask >> 32) as u32, high_value);
    let [low_yes, low_no] = [yes, no].map(|next| graph.skip_decided(next, &[high_equal]));
    let by_low = expect(graph, low_test, low_yes, low_no);
    let by_high = match (jump, high_value) {
        (Jump::Equal, _) => no,
        (_, 0) => yes,
        _ => graph.shared_branch(Test::new(high, Jump::Greater, high_value), yes, no),
    };
    expect(graph, high_equal, by_low, by_high)
}

/// The cheapest test for equality under a mask, and the outcome that means equal.
fn equality(word: Word, mask: u32, value: u32) -> Fact {
    match value & mask {
        0 if mask != u32::MAX => (Test::new(word, Jump::AnyBit, mask), false),
        _ if mask.is_power_of_two() => (Test::new(word, Jump::AnyBit, mask), true),
        value => (Test::new(Word { mask, ..word }, Jump::Equal, value), true),
    }
}

fn expect(graph: &mut Graph, (test, outcome): Fact, met: NodeId, unmet: NodeId) -> NodeId {
    let (yes, no) = if outcome { (met, unmet) } else { (unmet, met) };
    graph.shared_branch(test, yes, no)
}
