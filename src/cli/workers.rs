//! `taskpool --workers SIZE` with no subcommand: the pool size that `run` would choose, and why.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use serde::Serialize;
use taskpool::Workload;

use super::globals::load_jobs;
use super::screen::Screen;
use super::table::{self, Align};
use super::{Failure, Globals, JobFile, target};
use crate::event::{PoolSize, workload_name};
use crate::job::{JobSet, Workers};
use crate::scheduler::{Basis, Evidence, WorkloadStats};
use crate::sinks::console::counted;

#[derive(Serialize)]
struct Choice<'a> {
    cpus: u32,
    #[serde(flatten)]
    size: PoolSize,
    reason: String,
    jobs: Vec<JobEvidence<'a>>,
}

#[derive(Serialize)]
struct JobEvidence<'a> {
    name: &'a str,
    basis: Basis,
    cpu_share: f64,
    /// How many attempts have been measured.
    attempts: u64,
    mean_duration_ms: Option<f64>,
}

pub fn main(globals: &Globals) -> Result<ExitCode, Failure> {
    let (sizing, now) = (globals.sizing()?, chrono::Utc::now());
    let jobs: Arc<JobSet> = match globals.file_if_any() {
        Some(_) => load_jobs(&JobFile::default().source(globals), now)?,
        None => Arc::default(),
    };
    let usages = globals.file_if_any().map(|file| target::usages(globals, file, &jobs));
    let usages = usages.unwrap_or_default();
    let evidence: Vec<_> = (jobs.indices().zip(usages))
        .filter_map(|(job, usage)| Some((job, usage, Evidence::of(&jobs, job, usage, now)?)))
        .collect();
    let stats: WorkloadStats = evidence.iter().map(|&(.., evidence)| evidence).collect();
    let size = sizing.size(jobs.file(), stats.workload(None));
    let job_evidence: Vec<JobEvidence> = (evidence.iter())
        .map(|(job, usage, evidence)| JobEvidence {
            name: jobs.name(*job),
            basis: evidence.basis,
            cpu_share: evidence.cpu_share,
            attempts: usage.attempts,
            mean_duration_ms: usage.mean_duration().map(|it| it.as_secs_f64() * 1000.0),
        })
        .collect();
    let reason = reason(sizing.named(jobs.file()), size.workload, &stats, &job_evidence);
    let choice = Choice { cpus: sizing.cpus, size, reason, jobs: job_evidence };

    let mut out = Screen::stdout();
    if globals.json {
        out.json(&choice)?;
    } else {
        print(&mut out, &choice)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn reason(
    named: Option<Workers>,
    workload: Workload,
    stats: &WorkloadStats,
    jobs: &[JobEvidence],
) -> String {
    let rule = match workload {
        Workload::CpuBound => "CPU-bound work gets N+1 workers",
        Workload::IoBound => "IO-bound work gets 2N+1 workers",
    };
    match named {
        Some(Workers::Exactly(_)) => "that is the number you named".to_owned(),
        Some(Workers::For(_)) => rule.to_owned(),
        _ if jobs.is_empty() => format!("there are no jobs to judge by, and {rule}"),
        _ if jobs.iter().all(|job| job.basis == Basis::Assumed) => {
            format!("no job declares a workload or has been measured, and {rule}")
        }
        _ => format!("{:.0}% of worker time is computing, and {rule}", stats.cpu_share() * 100.0),
    }
}

fn print(out: &mut Screen, choice: &Choice) -> io::Result<()> {
    let PoolSize { workload, workers, max_workers } = choice.size;
    let growth =
        if max_workers > workers { format!(", growing to {max_workers}") } else { String::new() };
    writeln!(out, "workers:  {workers}{growth}")?;
    writeln!(out, "cpus:     {}", choice.cpus)?;
    writeln!(out, "workload: {}", workload_name(workload))?;
    writeln!(out, "reason:   {}", choice.reason)?;
    if choice.jobs.is_empty() {
        return Ok(());
    }
    let row = |job: &JobEvidence| {
        let mean = job.mean_duration_ms.map(super::history::length);
        let runs = mean.map(|mean| format!("; {} of about {mean}", counted(job.attempts, "run")));
        let evidence = format!("{}{}", job.basis, runs.unwrap_or_default());
        [job.name.into(), format!("{:.0}%", job.cpu_share * 100.0).into(), evidence.into()]
    };
    writeln!(out)?;
    let columns = [("JOB", Align::Left), ("CPU", Align::Right), ("EVIDENCE", Align::Left)];
    table::write(out, columns, &choice.jobs.iter().map(row).collect::<Vec<_>>())
}
