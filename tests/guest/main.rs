//! The Debian package on a real system: an emulated machine with systemd, cgroup v2 and a clock
//! of its own. Each test boots one; see [`machine::Guest`].

mod artifacts;
mod clock;
#[allow(dead_code, unused_imports)]
#[path = "../cli/fixture.rs"]
mod fixture;
mod limits;
mod machine;
mod package;
mod service;
mod system;
mod systemd;
