//! The compiler: profile, then a verdict for each call number, then a decision graph, then code.
//!
//! The kernel's cost of loading a filter grows with its length and depth, and a sandbox pays it on
//! every launch, so those are what the compiler keeps small.
//!
//! For example, take a profile that allows everything but calls 101 and 165. Its verdicts form five
//! ranges of call numbers: allow up to 100, deny 101, allow up to 164, deny 165, allow the rest.
//! `search` turns the ranges into comparisons, here two tests for equality. `arguments` adds the
//! tests of any conditions, `graph` merges equal branches, and `emit` writes the instructions.

mod arguments;
mod emit;
mod graph;
mod multiplex;
mod search;

use crate::arch::{Arch, X32_BIT};
use crate::error::Error;
use crate::limits::MAX_INSTRUCTIONS;
use crate::profile::{Action, Condition, MAX_CONDITIONS, Profile, Rule};
use crate::program::Program;
use crate::syscall::{SLOTS, is_out_of_sequence, slot_number};
use graph::{Graph, Jump, NodeId, Test, Word};
use search::Ranges;

const ENOSYS: u16 = 38;

/// Simplifying leaves some nodes unused, but a graph of this size will not fit the kernel.
const MAX_NODES: usize = 16 * MAX_INSTRUCTIONS;

impl Profile {
    /// Compiles the profile for a process of the `native` ABI. Listed architectures that its kernel
    /// cannot run add no code.
    pub fn compile(&self, native: Arch) -> Result<Program, Error> {
        for rule in &self.rules {
            check_conditions(&rule.conditions).map_err(Error::Invalid)?;
        }
        let mut graph = Graph::default();
        let compiler = Compiler {
            profile: self,
            native,
            default: graph.verdict(self.default_action),
            kill: graph.verdict(Action::KillThread),
        };
        let mut root = compiler.kill;
        for &arch in native.family().iter().rev() {
            if let Some(tree) = compiler.tree(&mut graph, arch)? {
                root = graph.branch(
                    Test::new(Word::ARCH, Jump::Equal, arch.audit_value()),
                    tree,
                    root,
                );
            }
        }
        emit::emit(&graph, root)
    }
}

pub(crate) fn check_conditions(conditions: &[Condition]) -> Result<(), String> {
    if conditions.len() > MAX_CONDITIONS {
        return Err(format!(
            "a rule has more than the limit of {MAX_CONDITIONS} conditions; split it"
        ));
    }
    match conditions.iter().find(|condition| condition.index > 5) {
        Some(Condition { index, .. }) => Err(format!(
            "there is no argument with index {index}; use 0 to 5"
        )),
        None => Ok(()),
    }
}

struct Compiler<'a> {
    profile: &'a Profile,
    native: Arch,
    default: NodeId,
    kill: NodeId,
}

/// A rule that applies to a call for some arguments only.
struct Case<'a> {
    slot: usize,
    rule: &'a Rule,
    /// The operation, if the call is a multiplexer.
    selector: Option<Condition>,
}

impl Compiler<'_> {
    fn covers(&self, arch: Arch) -> bool {
        arch == self.native || self.profile.architectures.contains(&arch)
    }

    /// The search for calls with this ABI's audit value. x32 is a part of x86_64's.
    fn tree(&self, graph: &mut Graph, arch: Arch) -> Result<Option<NodeId>, Error> {
        let abis: &[(Arch, u32)] = match arch {
            Arch::X32 => &[],
            Arch::X86_64 => &[(Arch::X86_64, 0), (Arch::X32, X32_BIT)],
            _ => &[(arch, 0)],
        };
        if !abis.iter().any(|&(abi, _)| self.covers(abi)) {
            return Ok(None);
        }
        let mut ranges = Ranges::default();
        for &(abi, start) in abis {
            if self.covers(abi) {
                self.add_ranges(graph, abi, &mut ranges)?;
            } else {
                ranges.set_from(start, self.kill);
            }
        }
        // A tracer cancels a call by setting its number to -1, which is neither x32 nor new.
        ranges.set_from(u32::MAX, self.default);
        Ok(Some(ranges.into_tree(graph)))
    }

    fn add_ranges(&self, graph: &mut Graph, arch: Arch, ranges: &mut Ranges) -> Result<(), Error> {
        let verdicts = self.verdicts(graph, arch)?;
        // Calls above the last that an allow-list names are newer than it. ENOSYS makes programs
        // fall back to older calls, where any other answer would break them.
        let newest = (self.profile.rules.iter().flat_map(|rule| &rule.names))
            .filter_map(|call| call.slot(arch))
            .filter(|&slot| !is_out_of_sequence(arch, slot))
            .max();
        let (first_newer, newer) = match newest {
            Some(slot) if !self.profile.default_action.is_permissive() => {
                (slot + 1, graph.verdict(Action::Errno(ENOSYS)))
            }
            _ => (SLOTS, self.default),
        };
        let mut previous = None;
        for (slot, verdict) in verdicts.into_iter().enumerate() {
            let is_newer = slot >= first_newer && !is_out_of_sequence(arch, slot);
            let verdict = verdict.unwrap_or(if is_newer { newer } else { self.default });
            // The slots before each gap in the numbers are unused, so their verdict spans it.
            if previous.replace(verdict) != Some(verdict) {
                ranges.set_from(slot_number(arch, slot), verdict);
            }
        }
        Ok(())
    }

    /// The verdict for each slot that a rule speaks of.
    fn verdicts(&self, graph: &mut Graph, arch: Arch) -> Result<[Option<NodeId>; SLOTS], Error> {
        let mut verdicts = [None; SLOTS];
        let mut cases = Vec::new();
        let routes = multiplex::routes(arch);
        for rule in &self.profile.rules {
            if rule.action == self.profile.default_action {
                continue;
            }
            let is_unconditional =
                alternatives(rule).any(|all| all.iter().all(|one| arguments::is_void(one, arch)));
            let verdict = graph.verdict(rule.action);
            for slot in rule.names.iter().filter_map(|call| call.slot(arch)) {
                if is_unconditional {
                    verdicts[slot].get_or_insert(verdict);
                } else {
                    cases.push(Case {
                        slot,
                        rule,
                        selector: None,
                    });
                }
            }
            for route in routes
                .iter()
                .filter(|route| rule.names.contains(&route.call))
            {
                cases.push(Case {
                    slot: route.multiplexer_slot,
                    rule,
                    selector: Some(route.selector),
                });
            }
        }

        cases.retain(|case| verdicts[case.slot].is_none());
        // Each case goes in front of those before it, so the strictest comes last here.
        cases.sort_by_key(|case| case.rule.action.leniency());
        for case in cases.iter().rev() {
            let verdict = verdicts[case.slot].get_or_insert(self.default);
            *verdict = case.prepend(graph, arch, *verdict);
            if graph.len() > MAX_NODES {
                return Err(Error::ProgramTooLarge);
            }
        }
        Ok(verdicts)
    }
}

impl Case<'_> {
    fn prepend(&self, graph: &mut Graph, arch: Arch, otherwise: NodeId) -> NodeId {
        let verdict = graph.verdict(self.rule.action);
        alternatives(self.rule)
            .rev()
            .fold(otherwise, |otherwise, conditions| {
                let Some(selector) = self.selector else {
                    return arguments::all_of(graph, arch, conditions, verdict, otherwise);
                };
                // As in libseccomp, the selector replaces a condition on the first argument.
                let others = conditions
                    .iter()
                    .copied()
                    .filter(|condition| condition.index != 0);
                let conditions: Vec<Condition> = [selector].into_iter().chain(others).collect();
                arguments::all_of(graph, arch, &conditions, verdict, otherwise)
            })
    }
}

/// The sets of conditions of which one must hold in full. There is always at least one set.
fn alternatives(rule: &Rule) -> impl DoubleEndedIterator<Item = &[Condition]> {
    let conditions = rule.conditions.as_slice();
    let indexes = conditions
        .iter()
        .fold(0_u8, |set, condition| set | 1 << condition.index);
    let index_repeats = (indexes.count_ones() as usize) < conditions.len();
    let (count, len) = if index_repeats {
        (conditions.len(), 1)
    } else {
        (1, conditions.len())
    };
    (0..count).map(move |start| &conditions[start..start + len])
}
