//! Running our own program again. It has two names, which differ after an upgrade.

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;

use super::spawn::{borrowed, pointers};

/// The program that is running, even if its file has been replaced. It needs `/proc`.
pub const RUNNING: &CStr = c"/proc/self/exe";

/// The path that we were started by, with its links unresolved. If it is relative it still holds,
/// since taskpool never changes its folder.
pub fn started_by() -> &'static CStr {
    rustix::param::linux_execfn()
}

/// Our environment as `NAME=value` strings, with these variables set or taken out.
pub fn environment(changes: &[(&str, Option<&OsStr>)]) -> Vec<CString> {
    let entry =
        |name: &[u8], value: &OsStr| CString::new([name, value.as_bytes()].join(&b'=')).ok();
    let kept = std::env::vars_os().filter(|(name, _)| changes.iter().all(|it| name != it.0));
    let set = changes.iter().filter_map(|&(name, value)| entry(name.as_bytes(), value?));
    kept.filter_map(|(name, value)| entry(name.as_bytes(), &value)).chain(set).collect()
}

/// Replaces this process, and so returns only an error. Unlike the standard library's, it leaves
/// blocked signals blocked.
pub fn exec(program: &CStr, arguments: &[CString], environment: &[CString]) -> io::Error {
    let [arguments, environment] = [arguments, environment].map(|it| pointers(&borrowed(it)));
    // SAFETY: both arrays end in null and point to C strings that outlive the call.
    unsafe { libc::execve(program.as_ptr(), arguments.as_ptr(), environment.as_ptr()) };
    io::Error::last_os_error()
}
