//! System calls, and the home of all `unsafe`.

#![allow(unsafe_code)]

pub mod children;
pub mod clock_steps;
pub mod descriptors;
pub mod memory;
pub mod own_program;
pub mod procfs;
pub mod program;
pub mod signals;
pub mod spawn;
pub mod unix_socket;
pub mod user;
pub mod variables;
pub mod writers;

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
