//! The decision graph between a profile and its instructions.
//!
//! Nodes are made after their children, so the graph has no cycles.

use std::collections::BTreeMap;

use crate::profile::Action;

/// A 32-bit word of `struct seccomp_data`, ANDed with a mask.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Word {
    pub offset: u8,
    pub mask: u32,
}

impl Word {
    pub const NUMBER: Word = Word::at(0);
    pub const ARCH: Word = Word::at(4);

    const fn at(offset: u8) -> Word {
        Word {
            offset,
            mask: u32::MAX,
        }
    }

    /// The low and the high half of an argument. Every supported ABI is little-endian.
    pub fn argument(index: u8) -> (Word, Word) {
        (Word::at(16 + 8 * index), Word::at(20 + 8 * index))
    }
}

/// A conditional jump, with its opcode.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Jump {
    Equal = 0x15,
    Greater = 0x25,
    GreaterOrEqual = 0x35,
    AnyBit = 0x45,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Test {
    pub word: Word,
    pub jump: Jump,
    pub operand: u32,
}

impl Test {
    pub fn new(word: Word, jump: Jump, operand: u32) -> Test {
        Test {
            word,
            jump,
            operand,
        }
    }

    /// The outcome, if it is the same for every input.
    fn constant(self) -> Option<bool> {
        match (self.jump, self.operand) {
            (Jump::GreaterOrEqual, 0) => Some(true),
            (Jump::Greater, u32::MAX) | (Jump::AnyBit, 0) => Some(false),
            _ => None,
        }
    }

    /// The outcome, if it follows from that of an earlier test.
    fn given(self, (earlier, outcome): Fact) -> Option<bool> {
        if self == earlier {
            return Some(outcome);
        }
        let value = earlier.operand;
        (outcome && earlier.jump == Jump::Equal && earlier.word == self.word).then_some(match self
            .jump
        {
            Jump::Equal => value == self.operand,
            Jump::Greater => value > self.operand,
            Jump::GreaterOrEqual => value >= self.operand,
            Jump::AnyBit => value & self.operand != 0,
        })
    }
}

/// A test that has been made, and its outcome.
pub(super) type Fact = (Test, bool);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeId(u32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Node {
    Return(u32),
    Branch { test: Test, yes: NodeId, no: NodeId },
}

#[derive(Default)]
pub(super) struct Graph {
    nodes: Vec<Node>,
    shared: BTreeMap<Node, NodeId>,
}

impl Graph {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn node(&self, id: NodeId) -> Node {
        self.nodes[id.index()]
    }

    pub fn verdict(&mut self, action: Action) -> NodeId {
        self.share(Node::Return(action.return_value()))
    }

    /// A simplified branch. Equal blocks built from these get the same id, and so the same code.
    pub fn shared_branch(&mut self, test: Test, yes: NodeId, no: NodeId) -> NodeId {
        if let Some(outcome) = test.constant() {
            return if outcome { yes } else { no };
        }
        let yes = self.skip_decided(yes, &[(test, true)]);
        let no = self.skip_decided(no, &[(test, false)]);
        if yes == no {
            yes
        } else {
            self.share(Node::Branch { test, yes, no })
        }
    }

    /// A branch as given, for the search over call numbers, where a look-up would rarely pay.
    pub fn branch(&mut self, test: Test, yes: NodeId, no: NodeId) -> NodeId {
        self.nodes.push(Node::Branch { test, yes, no });
        NodeId(self.nodes.len() as u32 - 1)
    }

    /// Follows the tests from `id` whose outcome the facts decide, for a bounded number of steps,
    /// and returns the node where that ends.
    pub fn skip_decided(&self, mut id: NodeId, facts: &[Fact]) -> NodeId {
        // Each member of a long list would otherwise walk all that come after it.
        let mut steps = 0..256;
        while steps.next().is_some()
            && let Node::Branch { test, yes, no } = self.node(id)
            && let Some(outcome) = facts.iter().find_map(|&fact| test.given(fact))
        {
            id = if outcome { yes } else { no };
        }
        id
    }

    fn share(&mut self, node: Node) -> NodeId {
        *self.shared.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            NodeId(self.nodes.len() as u32 - 1)
        })
    }
}
