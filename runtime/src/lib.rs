//! The in-process Linux sandbox runtime.

pub mod cgroup;
mod sys;
