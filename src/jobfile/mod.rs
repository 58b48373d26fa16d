//! Turns job files and crontabs into validated jobs, or into a list of every error.
//!
//! The `loader` finds the files, `toml` or `crontab` reads each into the `collector`, and `link`
//! checks them against each other and merges their jobs.

mod collector;
mod complete;
mod crontab;
mod diagnostics;
mod discovery;
mod draft;
mod error;
mod input;
mod link;
mod lints;
mod loader;
mod mail;
mod parsed;
mod permissions;
mod script;
mod source;
mod system;
mod toml;

pub use self::toml::schema;
use collector::Purpose;
pub use diagnostics::{Diagnostic, Diagnostics};
pub use discovery::{Dependencies, NamePattern};
pub use error::LoadError;
pub use loader::{Loaded, Loader};
pub use source::{FileFormat, Source};

use crate::schedule::Time;

/// Reads the jobs once, as [`Loader::load`] does. Only notes that are cheap to find are made.
pub fn load(source: &Source, now: Time) -> Result<Loaded, LoadError> {
    Loader::new(source.clone()).load(now)
}

/// Reads the jobs and makes every note. An error in any file is an `Err`.
pub fn check(source: &Source, now: Time) -> Result<Loaded, LoadError> {
    Loader::new(source.clone()).load_with(None, Purpose::Check, now, &mut ())?.strict()
}

pub struct Imported {
    pub text: String,
    /// What could not be carried over as it was written.
    pub notes: Diagnostics,
}

/// The crontabs as the text of one job file. Their users and programs need not exist here.
pub fn import(source: &Source, now: Time) -> Result<Imported, LoadError> {
    translate(None, source, now)
}

fn translate(main_text: Option<String>, source: &Source, now: Time) -> Result<Imported, LoadError> {
    let mut translation = crontab::Translation::new(source.system);
    let mut loader = Loader::new(source.clone());
    let loaded = loader.load_with(main_text, Purpose::Import, now, &mut translation);
    if translation.is_only_job_files() {
        return Err(LoadError::NotACrontab { path: source.name() });
    }
    let notes = loaded?.strict()?.notes;
    Ok(Imported { text: translation.finish().ok_or(LoadError::TranslationTooLarge)?, notes })
}

#[cfg(test)]
mod tests;
