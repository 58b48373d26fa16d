//! The main pool's size, from the flags, the file and the workload.

use std::num::NonZeroU32;

use taskpool::Workload;

use crate::event::PoolSize;
use crate::job::{FileSettings, Workers};

/// How far the pool may grow when the user names no size.
const DEFAULT_MAX_WORKERS: u32 = 512;

/// The machine, and what the command line says. A flag beats the file.
#[derive(Clone, Copy, Debug)]
pub struct Sizing {
    pub cpus: u32,
    pub workers: Option<Workers>,
    pub max_workers: Option<NonZeroU32>,
}

impl Sizing {
    /// The size that the user named, if any.
    pub fn named(&self, file: &FileSettings) -> Option<Workers> {
        self.workers.or(file.workers)
    }

    pub fn size(&self, file: &FileSettings, found: Workload) -> PoolSize {
        let named = self.named(file);
        let workload = if let Some(Workers::For(workload)) = named { workload } else { found };
        let core = match named {
            Some(Workers::Exactly(count)) => count.get(),
            _ => self.for_workload(workload),
        };
        // A number on the command line is a hard limit, whatever growth the file allows.
        let max_in_file = file.max_workers.filter(|_| self.workers.is_none());
        let max_workers = match self.max_workers.or(max_in_file) {
            Some(max) => max.get(),
            None if named.is_some() => core,
            None => DEFAULT_MAX_WORKERS.max(core),
        };
        PoolSize { workload, workers: core.min(max_workers), max_workers }
    }

    /// How many workers the jobs declared `cpu` may hold together.
    pub(super) fn cpu_limit(&self, file: &FileSettings) -> u32 {
        match self.named(file) {
            None => self.for_workload(Workload::CpuBound),
            Some(_) => u32::MAX,
        }
    }

    fn for_workload(&self, workload: Workload) -> u32 {
        workload.pool_size(self.cpus as usize) as u32
    }
}
