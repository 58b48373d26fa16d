//! What a guest is made from. Whatever is slow to build is kept under `target/`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::fixture::{BINARY, Ran};

/// A folder with the `disk`, `kernel` and `initrd` of a Debian system.
pub static IMAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut inputs = DefaultHasher::new();
    for file in ["build", "serve", "serve.service", "/etc/os-release"] {
        fs::read(repository().join("tests/guest/image").join(file)).unwrap().hash(&mut inputs);
    }
    cached(&format!("image-{:x}", inputs.finish()), "tests/guest/image/build \"$OUT\"")
});

/// The package of the program under test.
pub static PACKAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    let package = cache().join("taskpool.deb");
    build("packaging/build-deb \"$BINARY\" --fast --output \"$OUT\"", &package);
    package
});

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn cache() -> PathBuf {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("guest");
    fs::create_dir_all(&cache).unwrap();
    cache
}

/// A folder that `script` has filled, now or in an earlier run.
fn cached(name: &str, script: &str) -> PathBuf {
    let (folder, unfinished) = (cache().join(name), cache().join(format!("{name}.unfinished")));
    if !folder.exists() {
        fs::create_dir_all(&unfinished).unwrap();
        build(script, &unfinished);
        fs::rename(unfinished, &folder).unwrap();
    }
    folder
}

fn build(script: &str, out: &Path) {
    let mut command = Command::new("nice");
    command.args(["bash", "-euo", "pipefail", "-c", script]).current_dir(repository());
    Ran::of(command.env("OUT", out).env("BINARY", BINARY)).with_status(0);
}
