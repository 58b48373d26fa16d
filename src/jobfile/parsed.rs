//! One file after it was read, and before it is checked against the others.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::diagnostics::{ByteRange, DiagnosticsBuilder};
use super::error::LoadError;
use super::input::InputFile;
use crate::job::{JobIndex, JobSet, PoolSpec};

/// The names that a file defines and uses, with their places in it.
#[derive(Default)]
pub(super) struct Symbols {
    /// Where each job of the file's [`JobSet`] is named.
    pub job_spans: Vec<ByteRange>,
    /// Jobs that have an error, and so are not in the set.
    pub invalid_jobs: Vec<String>,
    /// Each job that has an `after`, with the jobs that it names there.
    pub followers: Vec<(String, Vec<(String, ByteRange)>)>,
    pub pools: Vec<(PoolSpec, ByteRange)>,
    pub pool_uses: Vec<(String, ByteRange)>,
    /// The file could not be read to its end, so it may define any name.
    pub is_incomplete: bool,
}

/// What a file gave to the set of jobs that is in force.
#[derive(Clone)]
pub(super) struct Contribution {
    pub path: PathBuf,
    pub set: Arc<JobSet>,
    pub jobs: Range<u32>,
    pub pools: Vec<PoolSpec>,
}

impl Contribution {
    pub fn indices(&self) -> impl Iterator<Item = JobIndex> + use<> {
        self.jobs.clone().map(JobIndex)
    }
}

pub(super) struct ParsedFile {
    pub input: InputFile,
    pub text: String,
    pub jobs: Arc<JobSet>,
    pub symbols: Symbols,
    pub errors: DiagnosticsBuilder,
    pub notes: DiagnosticsBuilder,
    /// Why there is no text.
    pub read_error: Option<LoadError>,
    /// What it gave before this load, and goes on giving if it is bad now.
    pub previous: Option<Contribution>,
}

impl ParsedFile {
    pub fn unreadable(input: InputFile, error: LoadError) -> Self {
        Self {
            input,
            text: String::new(),
            jobs: Arc::default(),
            symbols: Symbols { is_incomplete: true, ..Symbols::default() },
            errors: DiagnosticsBuilder::default(),
            notes: DiagnosticsBuilder::default(),
            read_error: Some(error),
            previous: None,
        }
    }

    pub fn is_bad(&self) -> bool {
        self.read_error.is_some() || !self.errors.is_empty()
    }

    /// The jobs and pools as the file has them now, or as it had them if it is bad.
    pub fn contribution(&self) -> Option<Contribution> {
        if self.is_bad() {
            return self.previous.clone();
        }
        Some(Contribution {
            path: self.input.path.clone(),
            set: Arc::clone(&self.jobs),
            jobs: 0..self.jobs.len() as u32,
            pools: self.symbols.pools.iter().map(|(pool, _)| pool.clone()).collect(),
        })
    }
}
