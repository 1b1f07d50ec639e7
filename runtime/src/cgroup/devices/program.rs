//! Compiles a device policy to an eBPF program of type `BPF_PROG_TYPE_CGROUP_DEVICE`.
//!
//! The program gets `{ access << 16 | type, major, minor }` as three 32-bit words, and returns 1
//! to allow. Each exception is one block that ends in a return, and jumps to the next block at
//! its first mismatch. Blocks load what they compare themselves, so the verifier carries no
//! knowledge from one to the next and its work stays linear.

use super::{ALL, Exception, Policy};
use crate::cgroup::limits::DeviceKind;
use crate::sys::bpf::Instruction;

/// `r = *(u32 *)(source + offset)`
pub(super) const LOAD: u8 = 0x61;
/// `r &= immediate`, on 32 bits.
pub(super) const AND: u8 = 0x54;
/// `r = immediate`
pub(super) const MOVE: u8 = 0xb7;
/// Conditional jumps that compare 32 bits with the immediate.
pub(super) const JUMP_IF_EQUAL: u8 = 0x16;
pub(super) const JUMP_UNLESS_EQUAL: u8 = 0x56;
pub(super) const EXIT: u8 = 0x95;

const RESULT: u8 = 0;
const CONTEXT: u8 = 1;
const SCRATCH: u8 = 2;

pub(super) fn compile(policy: &Policy) -> Vec<Instruction> {
    let mut program = Vec::new();
    for exception in &policy.exceptions {
        let mut block = tests_for(exception, policy.allows_by_default);
        block.extend(verdict(!policy.allows_by_default));
        for (following, instruction) in (0..).zip(block.iter_mut().rev()) {
            if matches!(instruction.code, JUMP_IF_EQUAL | JUMP_UNLESS_EQUAL) {
                instruction.offset = following;
            }
        }
        program.extend(block);
    }
    program.extend(verdict(policy.allows_by_default));
    program
}

/// The kernel's `BPF_DEVCG_DEV_*` value.
pub(super) fn type_code(kind: DeviceKind) -> u32 {
    match kind {
        DeviceKind::Block => 1,
        DeviceKind::Char => 2,
    }
}

fn tests_for(exception: &Exception, is_denial: bool) -> Vec<Instruction> {
    let load = |offset| Instruction::new(LOAD, SCRATCH, CONTEXT, offset, 0);
    let with = |code, value| Instruction::new(code, SCRATCH, 0, 0, value);
    let access_bits = |access: u8| u32::from(access) << 16;
    // An allowance must cover all of the access asked for; for a denial, any part is enough.
    let uncovered = if is_denial {
        0
    } else {
        ALL & !exception.access
    };
    let mut tests = vec![
        load(0),
        with(AND, access_bits(uncovered) | 0xffff),
        with(JUMP_UNLESS_EQUAL, type_code(exception.kind)),
    ];
    if is_denial {
        let denied = with(AND, access_bits(exception.access));
        tests.extend([load(0), denied, with(JUMP_IF_EQUAL, 0)]);
    }
    for (offset, number) in [(4, exception.major), (8, exception.minor)] {
        if let Some(number) = number {
            tests.extend([load(offset), with(JUMP_UNLESS_EQUAL, number)]);
        }
    }
    tests
}

fn verdict(allow: bool) -> [Instruction; 2] {
    [
        Instruction::new(MOVE, RESULT, 0, 0, allow.into()),
        Instruction::new(EXIT, 0, 0, 0, 0),
    ]
}
