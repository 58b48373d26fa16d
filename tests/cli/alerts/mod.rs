//! Who is told of a run, and what they are told.

mod commands;
mod formats;
mod masking;
pub mod outages;
mod proxies;
pub mod receiver;
mod requests;

use crate::fixture::Folder;

/// Markup for a shell, a chat, a page and a mail header.
const ODD_NAME: &str = r#"<!here> $(touch made) `x` "é" =?"#;

/// A file with one job, which runs once at start-up.
fn one_run(name: &str, keys: &str) -> Folder {
    Folder::with_jobs(&format!("[jobs.'{name}']\ninitial_delay = '1ms'\n{keys}"))
}
