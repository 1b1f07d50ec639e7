//! System calls that no crate wraps safely. The only unsafe code is here.
#![allow(unsafe_code)]

pub mod bpf;
