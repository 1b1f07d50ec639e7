//! System call names and numbers.
//!
//! `syscalls.txt` becomes a hash table during constant evaluation. The table holds offsets and no
//! pointers, so it costs a position-independent executable no relocations.

use std::fmt;

use crate::arch::{Arch, X32_BIT};

/// A system call that at least one supported ABI has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Syscall(u16);

impl Syscall {
    /// The call with the kernel's name `name`, such as `openat`.
    pub fn from_name(name: &str) -> Option<Syscall> {
        let mut bucket = first_bucket(name.as_bytes());
        loop {
            let index = TABLE.buckets[bucket];
            if index == ABSENT {
                return None;
            }
            if Syscall(index).name_bytes() == name.as_bytes() {
                return Some(Syscall(index));
            }
            bucket = (bucket + 1) % BUCKETS;
        }
    }

    /// Every known call, in the order of their names.
    pub fn all() -> impl Iterator<Item = Syscall> {
        (0..TABLE.len).map(Syscall)
    }

    /// The kernel's name for the call.
    pub fn name(self) -> &'static str {
        str::from_utf8(self.name_bytes()).expect("syscalls.txt is UTF-8, split at ASCII spaces")
    }

    /// The number that a filter sees for this call, if the ABI has it.
    pub fn number(self, arch: Arch) -> Option<u32> {
        self.slot(arch).map(|slot| slot_number(arch, slot))
    }

    /// The call's place in a dense table of [`SLOTS`] entries, ordered as the numbers are.
    pub(crate) fn slot(self, arch: Arch) -> Option<usize> {
        let slot = TABLE.slots[arch as usize][usize::from(self.0)];
        (slot != ABSENT).then_some(usize::from(slot))
    }

    fn name_bytes(self) -> &'static [u8] {
        let index = usize::from(self.0);
        &TABLE.names[usize::from(TABLE.offsets[index])..usize::from(TABLE.offsets[index + 1])]
    }
}

impl fmt::Debug for Syscall {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// Slots below this are call numbers. ARM's private calls follow.
const ARM_PRIVATE_SLOT: usize = 568;
const ARM_PRIVATE_BASE: usize = 0xf_0000;
pub(crate) const SLOTS: usize = ARM_PRIVATE_SLOT + 8;

pub(crate) fn slot_number(arch: Arch, slot: usize) -> u32 {
    match arch {
        Arch::X32 => X32_BIT + slot as u32,
        Arch::Arm if slot >= ARM_PRIVATE_SLOT => {
            (slot - ARM_PRIVATE_SLOT + ARM_PRIVATE_BASE) as u32
        }
        _ => slot as u32,
    }
}

/// Whether the slot holds an old call that is numbered above the sequence where new ones appear.
pub(crate) fn is_out_of_sequence(arch: Arch, slot: usize) -> bool {
    match arch {
        Arch::X32 => (512..=547).contains(&slot),
        Arch::Arm => (ARM_PRIVATE_SLOT + 1..=ARM_PRIVATE_SLOT + 6).contains(&slot),
        _ => false,
    }
}

// Outgrowing one of these sizes fails the build.
const MAX_CALLS: usize = 512;
const NAME_BYTES: usize = 5632;
const BUCKETS: usize = 2 * MAX_CALLS;
const COLUMNS: usize = 5;
const ABSENT: u16 = u16::MAX;

static TABLE: Table = Table::parse(include_bytes!("../syscalls.txt"));

struct Table {
    len: u16,
    names: [u8; NAME_BYTES],
    offsets: [u16; MAX_CALLS + 1],
    slots: [[u16; MAX_CALLS]; COLUMNS],
    /// Open addressing with linear probing, at most half full.
    buckets: [u16; BUCKETS],
}

impl Table {
    const fn parse(mut text: &[u8]) -> Table {
        let mut table = Table {
            len: 0,
            names: [0; NAME_BYTES],
            offsets: [0; MAX_CALLS + 1],
            slots: [[ABSENT; MAX_CALLS]; COLUMNS],
            buckets: [ABSENT; BUCKETS],
        };
        while !text.is_empty() {
            let line = take_until(&mut text, b'\n').trim_ascii();
            if !matches!(line, [] | [b'#', ..]) {
                table.push(line);
            }
        }
        table
    }

    const fn push(&mut self, mut line: &[u8]) {
        let index = self.len as usize;
        let name = take_until(&mut line, b' ');
        let free = self.names.split_at_mut(self.offsets[index] as usize).1;
        free.split_at_mut(name.len()).0.copy_from_slice(name);
        self.offsets[index + 1] = self.offsets[index] + name.len() as u16;

        let mut column = 0;
        while column < COLUMNS {
            self.slots[column][index] = parse_slot(take_until(&mut line, b' '));
            column += 1;
        }

        let mut bucket = first_bucket(name);
        while self.buckets[bucket] != ABSENT {
            bucket = (bucket + 1) % BUCKETS;
        }
        self.buckets[bucket] = self.len;
        self.len += 1;
    }
}

const fn take_until<'a>(text: &mut &'a [u8], separator: u8) -> &'a [u8] {
    let mut end = 0;
    while end < text.len() && text[end] != separator {
        end += 1;
    }
    let (field, rest) = text.split_at(end);
    *text = if let [_, rest @ ..] = rest {
        rest
    } else {
        rest
    };
    field
}

const fn parse_slot(field: &[u8]) -> u16 {
    if matches!(field, b"-") {
        return ABSENT;
    }
    let Ok(digits) = str::from_utf8(field) else {
        panic!("syscalls.txt: not UTF-8");
    };
    match usize::from_str_radix(digits, 10) {
        Ok(number @ ..ARM_PRIVATE_SLOT) => number as u16,
        Ok(number @ ARM_PRIVATE_BASE..) if number - ARM_PRIVATE_BASE < SLOTS - ARM_PRIVATE_SLOT => {
            (number - ARM_PRIVATE_BASE + ARM_PRIVATE_SLOT) as u16
        }
        _ => panic!("syscalls.txt: a number is missing or out of range"),
    }
}

/// FNV-1a.
const fn first_bucket(mut name: &[u8]) -> usize {
    let mut hash: u32 = 0x811c_9dc5;
    while let [byte, rest @ ..] = name {
        hash = (hash ^ *byte as u32).wrapping_mul(0x0100_0193);
        name = rest;
    }
    hash as usize % BUCKETS
}
