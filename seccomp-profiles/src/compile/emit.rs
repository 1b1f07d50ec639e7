//! Lays a decision graph out as instructions.
//!
//! Classic BPF jumps only forward, so the program is written from its end: a node's children have
//! their places before it does. Positions count from the end.
//!
//! Only loads, `and`, constant jumps and returns are used. The kernel's action cache can follow
//! those, so it skips the filter for every call that is allowed whatever its arguments.

use super::graph::{Graph, Node, NodeId, Word};
use crate::error::Error;
use crate::limits::MAX_INSTRUCTIONS;
use crate::program::{Instruction, Program, RETURN};

const LOAD: u16 = 0x20;
const AND: u16 = 0x54;
const GOTO: u16 = 0x05;

/// A way into a node: with its word still to be loaded, or already in the accumulator.
#[derive(Clone, Copy)]
struct Entry {
    id: NodeId,
    loads: bool,
}

impl Entry {
    fn index(self) -> usize {
        2 * self.id.index() + usize::from(self.loads)
    }
}

struct Emitter<'a> {
    graph: &'a Graph,
    reversed: Vec<Instruction>,
    /// For each entry, its nearest position so far.
    positions: Vec<Option<u16>>,
}

pub(super) fn emit(graph: &Graph, root: NodeId) -> Result<Program, Error> {
    let mut emitter = Emitter {
        graph,
        reversed: Vec::with_capacity(graph.len().min(MAX_INSTRUCTIONS) * 3 / 2),
        positions: vec![None; 2 * graph.len()],
    };
    // A long list of conditions is a deep graph, so the walk keeps its own stack.
    let mut pending = vec![emitter.entry(root, None)];
    while let Some(&entry) = pending.last() {
        match emitter.place(entry) {
            Ok(()) => drop(pending.pop()),
            Err(child) => pending.push(child),
        }
        if emitter.reversed.len() > MAX_INSTRUCTIONS {
            return Err(Error::ProgramTooLarge);
        }
    }
    emitter.reversed.reverse();
    Ok(Program::from(emitter.reversed))
}

impl Emitter<'_> {
    fn entry(&self, id: NodeId, accumulator: Option<Word>) -> Entry {
        let loads = matches!(self.graph.node(id), Node::Branch { test, .. } if Some(test.word) != accumulator);
        Entry { id, loads }
    }

    /// Writes the entry's code, or names a child that must be written first.
    fn place(&mut self, entry: Entry) -> Result<(), Entry> {
        let (test, yes, no) = match self.graph.node(entry.id) {
            Node::Return(value) => {
                self.push(RETURN, value);
                self.mark(entry);
                return Ok(());
            }
            Node::Branch { test, yes, no } => (test, yes, no),
        };
        let [yes, no] = [yes, no].map(|child| self.entry(child, Some(test.word)));
        self.distance(yes).ok_or(yes)?;
        self.distance(no).ok_or(no)?;
        // Bringing one target near moves the other away by an instruction, hence the loop.
        let (jt, jf) = loop {
            match (self.short_distance(yes), self.short_distance(no)) {
                (Some(jt), Some(jf)) => break (jt, jf),
                (None, _) => self.bring_near(yes),
                (_, None) => self.bring_near(no),
            }
        };
        self.reversed.push(Instruction {
            code: test.jump as u16,
            jt,
            jf,
            k: test.operand,
        });
        self.mark(Entry {
            loads: false,
            ..entry
        });
        if entry.loads {
            if test.word.mask != u32::MAX {
                self.push(AND, test.word.mask);
            }
            self.push(LOAD, u32::from(test.word.offset));
            self.mark(entry);
        }
        Ok(())
    }

    /// A conditional jump skips at most 255 instructions. For a target that is farther away, this
    /// writes a nearer instruction with the same effect, which later jumps use too.
    fn bring_near(&mut self, entry: Entry) {
        match self.graph.node(entry.id) {
            Node::Return(value) => self.push(RETURN, value),
            Node::Branch { .. } => {
                let distance = self.distance(entry).expect("children are placed first");
                self.push(GOTO, distance as u32);
            }
        }
        self.mark(entry);
    }

    /// How many instructions the next one written must skip to reach the entry.
    fn distance(&self, entry: Entry) -> Option<usize> {
        self.positions[entry.index()].map(|position| self.reversed.len() - usize::from(position))
    }

    fn short_distance(&self, entry: Entry) -> Option<u8> {
        self.distance(entry)?.try_into().ok()
    }

    fn push(&mut self, code: u16, k: u32) {
        self.reversed.push(Instruction {
            code,
            jt: 0,
            jf: 0,
            k,
        });
    }

    fn mark(&mut self, entry: Entry) {
        self.positions[entry.index()] = Some(self.reversed.len() as u16);
    }
}
