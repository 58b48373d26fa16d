//! The folders and links that a path leads through.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

/// The kernel's own limit on links in one path.
const MAX_LINKS: usize = 40;

/// Each folder that resolving `path` looks in, with the name that it looks for, as far as they exist.
pub fn steps_to(path: &Path) -> Vec<(PathBuf, OsString)> {
    let (mut steps, mut folder, mut rest) = (Vec::new(), PathBuf::new(), path.to_owned());
    let mut links = 0;
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else { return steps };
        let mut after = components.as_path().to_owned();
        match component {
            Component::Normal(_) if !folder.is_dir() => return steps,
            Component::Normal(name) => {
                steps.push((folder.clone(), name.to_owned()));
                match folder.join(name).read_link() {
                    Ok(target) if links < MAX_LINKS => {
                        links += 1;
                        after = target.join(after);
                    }
                    _ => folder.push(name),
                }
            }
            Component::ParentDir => drop(folder.pop()),
            Component::CurDir => {}
            Component::RootDir | Component::Prefix(_) => folder.push(component),
        }
        rest = after;
    }
}
