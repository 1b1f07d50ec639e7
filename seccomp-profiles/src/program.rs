//! Compiled filters.

use std::borrow::Cow;

/// One classic BPF instruction, laid out as the kernel's `struct sock_filter`.
pub use seccompiler::sock_filter as Instruction;

use crate::error::Error;
use crate::profile::Action;

/// `BPF_RET | BPF_K`: the instruction that ends a filter with a constant verdict.
pub(crate) const RETURN: u16 = 0x06;

/// A classic BPF program for `seccomp(SECCOMP_SET_MODE_FILTER)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program(Cow<'static, [Instruction]>);

impl Program {
    pub(crate) const fn from_static(instructions: &'static [Instruction]) -> Program {
        Program(Cow::Borrowed(instructions))
    }

    /// The instructions, as `struct sock_fprog` points to them.
    pub fn instructions(&self) -> &[Instruction] {
        &self.0
    }

    /// Reads raw native-endian BPF, as bwrap's `--seccomp` takes it. The kernel checks the rest,
    /// but the length must be checked before it is narrowed to the 16 bits of `sock_fprog.len`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Program, Error> {
        let (chunks, []) = bytes.as_chunks::<8>() else {
            return Err(Error::PartialInstruction(bytes.len()));
        };
        let decode = |&[c0, c1, jt, jf, k @ ..]: &[u8; 8]| Instruction {
            code: u16::from_ne_bytes([c0, c1]),
            jt,
            jf,
            k: u32::from_ne_bytes(k),
        };
        Ok(Program(chunks.iter().map(decode).collect()))
    }

    /// Splits a compiled profile into a filter that only notifies and one that does all the rest.
    /// Stacked, they give every call the verdict of the whole, so they can be loaded at different times.
    pub fn split_off_notifications(&self) -> [Program; 2] {
        [true, false].map(|notifying| {
            let mut instructions = self.instructions().to_vec();
            for verdict in instructions.iter_mut().filter(|one| one.code == RETURN) {
                if (verdict.k == Action::Notify.return_value()) != notifying {
                    verdict.k = Action::Allow.return_value();
                }
            }
            instructions.into()
        })
    }

    /// The form that [`Program::from_bytes`] reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(size_of_val(self.instructions()));
        for instruction in self.instructions() {
            bytes.extend(instruction.code.to_ne_bytes());
            bytes.extend([instruction.jt, instruction.jf]);
            bytes.extend(instruction.k.to_ne_bytes());
        }
        bytes
    }
}

impl From<Vec<Instruction>> for Program {
    fn from(instructions: Vec<Instruction>) -> Program {
        Program(Cow::Owned(instructions))
    }
}
