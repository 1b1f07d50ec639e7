//! A classic BPF interpreter for the instructions that seccomp compilers emit.

use orka_seccomp::{Arch, Program};

pub type Arguments = [u64; 6];

pub struct Outcome {
    pub value: u32,
    pub steps: usize,
    /// If not, the kernel can cache the verdict.
    pub read_arguments: bool,
}

pub fn verdict(program: &Program, arch: Arch, number: u32, arguments: Arguments) -> u32 {
    run(program, arch, number, arguments).value
}

/// Panics on an unknown instruction, or on a load or jump that is out of bounds.
pub fn run(program: &Program, arch: Arch, number: u32, arguments: Arguments) -> Outcome {
    let mut data = [0; 16];
    data[..2].copy_from_slice(&[number, arch.audit_value()]);
    for (words, argument) in data[4..].chunks_mut(2).zip(arguments) {
        words.copy_from_slice(&[argument as u32, (argument >> 32) as u32]);
    }
    let (mut next, mut accumulator, mut steps, mut read_arguments) = (0, 0, 0, false);
    loop {
        let instruction = &program.instructions()[next];
        let k = instruction.k;
        let skip = |taken| {
            usize::from(if taken {
                instruction.jt
            } else {
                instruction.jf
            })
        };
        next += 1;
        steps += 1;
        match instruction.code {
            0x20 if k.is_multiple_of(4) => {
                accumulator = data[k as usize / 4];
                read_arguments |= k > 4;
            }
            0x54 => accumulator &= k,
            0x05 => next += k as usize,
            0x15 => next += skip(accumulator == k),
            0x25 => next += skip(accumulator > k),
            0x35 => next += skip(accumulator >= k),
            0x45 => next += skip(accumulator & k != 0),
            0x06 => {
                return Outcome {
                    value: k,
                    steps,
                    read_arguments,
                };
            }
            _ => panic!("unexpected {instruction:?}"),
        }
    }
}
