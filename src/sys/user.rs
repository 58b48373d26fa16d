//! The system's user database.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;

use super::spawn::Identity;

#[derive(Clone, Debug)]
pub struct User {
    pub name: OsString,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The user called `name`, or failing that the one with that number.
pub fn lookup(name: &str) -> io::Result<Option<User>> {
    let c_name = CString::new(name)?;
    let by_name = query(|entry, buffer, found| {
        // SAFETY: the pointers are valid for the call, and the length is the buffer's own.
        unsafe {
            libc::getpwnam_r(c_name.as_ptr(), entry, buffer.as_mut_ptr(), buffer.len(), found)
        }
    })?;
    match (by_name, name.parse()) {
        (None, Ok(uid)) => with_uid(uid),
        (user, _) => Ok(user),
    }
}

/// The user that we run as. A container may run as a number that has no entry.
pub fn current() -> io::Result<Option<User>> {
    with_uid(rustix::process::geteuid().as_raw())
}

fn with_uid(uid: u32) -> io::Result<Option<User>> {
    query(|entry, buffer, found| {
        // SAFETY: the pointers are valid for the call, and the length is the buffer's own.
        unsafe { libc::getpwuid_r(uid, entry, buffer.as_mut_ptr(), buffer.len(), found) }
    })
}

fn query(
    call: impl Fn(*mut libc::passwd, &mut [libc::c_char], *mut *mut libc::passwd) -> libc::c_int,
) -> io::Result<Option<User>> {
    let (mut entry, mut buffer, mut found) =
        (MaybeUninit::uninit(), vec![0; 16 * 1024], ptr::null_mut());
    match call(entry.as_mut_ptr(), &mut buffer, &raw mut found) {
        0 | libc::ENOENT if found.is_null() => Ok(None),
        // SAFETY: on success `found` points to `entry`, whose strings lie in `buffer`.
        0 => Ok(Some(unsafe {
            let entry: &libc::passwd = &*found;
            let text = |field| OsStr::from_bytes(CStr::from_ptr(field).to_bytes()).to_owned();
            User {
                name: text(entry.pw_name),
                uid: entry.pw_uid,
                gid: entry.pw_gid,
                home: text(entry.pw_dir).into(),
            }
        })),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

impl User {
    /// Its ids, with every group that it belongs to.
    pub fn identity(&self) -> io::Result<Identity> {
        let name = CString::new(self.name.as_bytes())?;
        let mut groups = vec![0; 32];
        loop {
            let mut count = groups.len() as libc::c_int;
            // SAFETY: the name is a C string, and `count` is the length of `groups`.
            let found = unsafe {
                libc::getgrouplist(name.as_ptr(), self.gid, groups.as_mut_ptr(), &raw mut count)
            };
            let has_grown = count as usize > groups.len();
            groups.resize(count as usize, 0);
            if found >= 0 {
                return Ok(Identity { user: self.uid, group: self.gid, groups });
            } else if !has_grown {
                return Err(io::Error::other("cannot list its groups"));
            }
        }
    }
}
