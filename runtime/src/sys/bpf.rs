//! The `bpf` system call, as far as cgroup device filters need it.
//!
//! Each attribute struct is the start of the matching member of `union bpf_attr`, without
//! padding. The kernel takes the fields that follow as zero.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::{Errno, Result};

const PROG_LOAD: u32 = 5;
const PROG_ATTACH: u32 = 8;
const PROG_GET_FD_BY_ID: u32 = 13;
const OBJ_GET_INFO_BY_FD: u32 = 15;
const PROG_QUERY: u32 = 16;

const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_TYPE_CGROUP_DEVICE: u32 = 6;
const F_ALLOW_MULTI: u32 = 1 << 1;
const F_REPLACE: u32 = 1 << 2;

/// Tells this runtime's filters from those of systemd and others.
const NAME: [u8; 16] = *b"orka_devices\0\0\0\0";

/// `struct bpf_insn`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub code: u8,
    pub registers: u8,
    pub offset: i16,
    pub immediate: u32,
}

impl Instruction {
    pub fn new(code: u8, destination: u8, source: u8, offset: i16, immediate: u32) -> Self {
        let registers = if cfg!(target_endian = "little") {
            source << 4 | destination
        } else {
            destination << 4 | source
        };
        Self {
            code,
            registers,
            offset,
            immediate,
        }
    }
}

/// # Safety
///
/// `T` must have the layout that `command` expects, and every address in it must be valid for
/// what the kernel does with it.
unsafe fn bpf<T>(command: u32, attributes: &mut T) -> Result<RawFd> {
    // SAFETY: the pointer and size describe a live, exclusive `T`; the caller vouches for the rest.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size_of::<T>()) };
    match result {
        -1 => Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw())),
        value => Ok(value as RawFd),
    }
}

pub fn load_device_filter(program: &[Instruction]) -> Result<OwnedFd> {
    #[repr(C)]
    struct Load {
        program_type: u32,
        count: u32,
        instructions: u64,
        license: u64,
        log_and_flags: [u32; 6],
        name: [u8; 16],
    }
    let mut load = Load {
        program_type: PROG_TYPE_CGROUP_DEVICE,
        count: u32::try_from(program.len()).map_err(|_| Errno::TOOBIG)?,
        instructions: program.as_ptr() as u64,
        license: c"MIT".as_ptr() as u64,
        log_and_flags: [0; 6],
        name: NAME,
    };
    // The verifier gives up with EAGAIN when a signal is pending.
    let mut attempts = 0..8;
    loop {
        // SAFETY: the kernel reads `count` instructions and a C string, which outlive the call.
        match unsafe { bpf(PROG_LOAD, &mut load) } {
            Err(Errno::AGAIN) if attempts.next().is_some() => {}
            // SAFETY: this command returns a new descriptor that nothing else owns.
            result => return result.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }),
        }
    }
}

/// Attaches `filter` beside any others, or in one step in place of `previous`. Filters that are
/// attached to sub-cgroups can then only restrict further.
pub fn attach_device_filter(
    cgroup: &OwnedFd,
    filter: &OwnedFd,
    previous: Option<&OwnedFd>,
) -> Result<()> {
    let mut attach: [u32; 5] = [
        cgroup.as_raw_fd().cast_unsigned(),
        filter.as_raw_fd().cast_unsigned(),
        ATTACH_TYPE_CGROUP_DEVICE,
        F_ALLOW_MULTI | previous.map_or(0, |_| F_REPLACE),
        previous.map_or(0, |previous| previous.as_raw_fd().cast_unsigned()),
    ];
    // SAFETY: these are the command's first five fields, and none is an address.
    unsafe { bpf(PROG_ATTACH, &mut attach) }.map(drop)
}

/// The ids of the device filters attached to `cgroup` itself.
pub fn device_filters(cgroup: &OwnedFd) -> Result<Vec<u32>> {
    /// Newer kernels write `revision` back whatever size they were given, so it has to be here.
    #[repr(C)]
    struct Query {
        cgroup: RawFd,
        attach_type: u32,
        flags: [u32; 2],
        ids: u64,
        count: u32,
        up_to_revision: [u32; 9],
    }
    // The kernel attaches at most 64 programs of a type to a cgroup.
    let mut ids = vec![0_u32; 64];
    let mut query = Query {
        cgroup: cgroup.as_raw_fd(),
        attach_type: ATTACH_TYPE_CGROUP_DEVICE,
        flags: [0; 2],
        ids: ids.as_mut_ptr() as u64,
        count: 64,
        up_to_revision: [0; 9],
    };
    // SAFETY: the kernel writes to `query` and at most `count` ids, for which `ids` has room.
    unsafe { bpf(PROG_QUERY, &mut query) }?;
    ids.truncate(query.count as usize);
    Ok(ids)
}

/// The program with this id, if it is a filter that this runtime loaded.
pub fn open_own_filter(id: u32) -> Result<Option<OwnedFd>> {
    /// `struct bpf_prog_info` up to the name.
    #[repr(C)]
    struct Info {
        before_name: [u64; 8],
        name: [u8; 16],
    }
    #[repr(C)]
    struct GetInfo {
        program: RawFd,
        size: u32,
        info: u64,
    }
    // SAFETY: the id is the command's first field, and it takes no address.
    let program = match unsafe { bpf(PROG_GET_FD_BY_ID, &mut [id]) } {
        Err(Errno::NOENT) => return Ok(None),
        // SAFETY: this command returns a new descriptor that nothing else owns.
        result => unsafe { OwnedFd::from_raw_fd(result?) },
    };
    let mut info = Info {
        before_name: [0; 8],
        name: [0; 16],
    };
    let mut get = GetInfo {
        program: program.as_raw_fd(),
        size: size_of::<Info>() as u32,
        info: &raw mut info as u64,
    };
    // SAFETY: the kernel writes at most `size` bytes to `info`. The lengths in it are zero, so it
    // follows none of the addresses there.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut get) }?;
    Ok((info.name == NAME).then_some(program))
}
