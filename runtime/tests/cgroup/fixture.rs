//! Cgroups that are removed when a test ends, and limits to put on them.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use orka_runtime::cgroup::{Cgroup, DeviceRule, Limits, Placement, Request, Session, Version};

use crate::probe::Probe;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    Cgroupfs,
    Systemd,
    Automatic,
}

impl Driver {
    pub fn request(self, limits: Limits) -> Request {
        let placement = match self {
            Self::Cgroupfs => Placement::Path(unique_name().into()),
            Self::Automatic => Placement::Automatic,
            Self::Systemd => Placement::Systemd {
                path: format!(":test:{}", unique_name()),
                session: Session::OfCaller,
                properties: Vec::new(),
                sub_cgroup: None,
            },
        };
        Request { placement, limits }
    }

    pub fn launch(self, limits: Limits) -> (Probe, Planned) {
        launch(&self.request(limits))
    }
}

pub fn launch(request: &Request) -> (Probe, Planned) {
    let cgroup = Planned::new(request);
    let probe = Probe::through(&cgroup, &cgroup.create(request).unwrap());
    (probe, cgroup)
}

pub fn unique_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    format!("orka-test-{}-{count}", std::process::id())
}

pub struct Planned(pub Cgroup);

impl Planned {
    pub fn new(request: &Request) -> Self {
        Self::stored(&serde_json::to_string(&Cgroup::plan(request).unwrap()).unwrap())
    }

    pub fn stored(json: &str) -> Self {
        Self(serde_json::from_str(json).expect(json))
    }

    pub fn existing(&self) -> Vec<&Path> {
        self.paths().filter(|path| path.exists()).collect()
    }

    /// The control file with the first name on v1, or the second on v2.
    pub fn file(&self, v1: &str, v2: &str) -> PathBuf {
        let name = if is_v2() { v2 } else { v1 };
        let mut files = self.paths().map(|path| path.join(name));
        files.find(|file| file.exists()).expect(name)
    }

    pub fn read(&self, v1: &str, v2: &str) -> String {
        let content = std::fs::read_to_string(self.file(v1, v2)).unwrap();
        content.trim_end().to_owned()
    }
}

impl std::ops::Deref for Planned {
    type Target = Cgroup;

    fn deref(&self) -> &Cgroup {
        &self.0
    }
}

impl Drop for Planned {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            assert!(std::thread::panicking(), "{error}");
        }
    }
}

pub fn is_v2() -> bool {
    Version::of_host() == Version::V2
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(10), "timed out");
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

pub fn pids(most: i64) -> Limits {
    Limits {
        pids: Some(most),
        ..Limits::default()
    }
}

/// A memory limit with no swap on top.
pub fn memory(mebibytes: i64) -> Limits {
    let mut limits = Limits::default();
    limits.memory.limit = Some(mebibytes << 20);
    limits.memory.swap = limits.memory.limit;
    limits
}

pub fn devices(devices: Vec<DeviceRule>) -> Limits {
    Limits {
        devices,
        ..Limits::default()
    }
}

pub fn deny_all() -> Limits {
    devices(vec![DeviceRule::for_all(false)])
}
