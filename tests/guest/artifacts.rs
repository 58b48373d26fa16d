//! What a guest is made from. Whatever is slow to build is kept under `target/`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::fixture::{BINARY, Ran};

/// The commit that was released as 0.1.0.
const FIRST_RELEASE: &str = "f55c6ad90f8c48806d3743d50ae2cb949f987a12";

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

/// The package of 0.1.0, from this repository's history.
pub static FIRST_PACKAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    let script = format!(
        "git archive {FIRST_RELEASE} --prefix source/ | tar -xC \"$OUT\"
         cd \"$OUT/source\"
         export CARGO_TARGET_DIR=$PWD/target
         cargo build --locked
         packaging/build-deb target/debug/taskpool
         mv target/debian/*.deb ../taskpool.deb
         rm -r \"$OUT/source\""
    );
    cached("0.1.0", &script).join("taskpool.deb")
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
