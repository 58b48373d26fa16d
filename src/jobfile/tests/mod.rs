//! Tests of the readers, and the shorthand that they share.

mod crontabs;
mod job_files;
mod many_files;
mod properties;

use std::collections::BTreeMap;

use super::collector::Purpose;
use super::{FileFormat, LoadError, Loaded, Loader, Source};
use crate::job::Job;
use crate::schedule::Time;

fn now() -> Time {
    "2027-01-01T00:00:00Z".parse().unwrap()
}

fn source(format: Option<FileFormat>) -> Source {
    Source { path: "jobs".into(), format, ..Source::default() }
}

fn parse(text: &str, source: &Source, purpose: Purpose, now: Time) -> Result<Loaded, LoadError> {
    Loader::new(source.clone()).load_with(Some(text.to_owned()), purpose, now, &mut ())
}

fn read(text: &str, format: Option<FileFormat>) -> Result<Loaded, LoadError> {
    parse(text, &source(format), Purpose::Check, now())
}

fn jobs(text: &str, format: FileFormat) -> Vec<Job> {
    read(text, Some(format)).unwrap_or_else(|error| panic!("{error}")).jobs.iter().collect()
}

fn load_error(text: &str, format: Option<FileFormat>) -> LoadError {
    read(text, format).err().unwrap_or_else(|| panic!("accepted: {text}"))
}

fn variables(job: &Job) -> BTreeMap<&str, &str> {
    job.settings().launch.env.assignments().collect()
}
