//! Turns the text of a job file or a crontab into validated jobs, or into a list of every error.

mod collector;
mod complete;
mod crontab;
mod diagnostics;
mod draft;
mod error;
mod lints;
mod mail;
mod script;
mod source;
mod toml;

pub use self::toml::schema;
pub use collector::Loaded;
use collector::{Collector, Purpose};
pub use diagnostics::{Diagnostic, Diagnostics};
pub use error::LoadError;
pub use source::{FileFormat, Source};

use crate::job::FileSettings;
use crate::schedule::Time;

/// Reads the jobs in order to run them. Only notes that are cheap to find are made.
pub fn load(source: &Source, now: Time) -> Result<Loaded, LoadError> {
    parse(&source.read()?, source, Purpose::Run, now)
}

/// Reads the jobs as [`load`] does, and makes every note.
pub fn check(source: &Source, now: Time) -> Result<Loaded, LoadError> {
    parse(&source.read()?, source, Purpose::Check, now)
}

/// A crontab as the text of a job file. Its users and programs need not exist on this machine.
pub fn import(source: &Source, now: Time) -> Result<String, LoadError> {
    translate(&source.read()?, source, now)
}

fn parse(text: &str, source: &Source, purpose: Purpose, now: Time) -> Result<Loaded, LoadError> {
    let mut collector = Collector::new(source, purpose, now);
    let file = match source.dialect() {
        None => toml::read(text, &source.folder(), &mut collector),
        Some(dialect) => {
            crontab::read(text, dialect, &mut collector);
            FileSettings::default()
        }
    };
    collector.finish(text, file)
}

fn translate(text: &str, source: &Source, now: Time) -> Result<String, LoadError> {
    let dialect = source.dialect().ok_or_else(|| LoadError::NotACrontab { path: source.name() })?;
    let mut collector = Collector::new(source, Purpose::Import, now);
    let translation = crontab::import::translate(text, dialect, &mut collector);
    collector.finish(text, FileSettings::default()).map(|_| translation)
}

#[cfg(test)]
mod tests;
