//! The requests that repair a pipeline: what to run again, and how far that has got.

use std::num::NonZeroU32;
use std::sync::Arc;

use chrono::{Days, NaiveDate, SubsecRound, Utc};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::protocol::{Refusal, Triggered};
use super::service::{Service, refusal};
use crate::history::{EntryFilter, EntryKind, HistoryQuery};
use crate::job::{Job, JobSet, Outcome, Role, RunId};
use crate::policy::{Action, Backfill, BackfillProgress, Followers, Reply, Rerun, TICK};
use crate::schedule::{Time, TimeError, Zone, parse_time};

const MAX_INSTANTS: usize = 100_000;
const MAX_PARALLEL: u32 = 1000;

/// The times are as they were typed, since only the daemon knows the job's zone.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackfillRequest {
    pub job: String,
    pub from: String,
    pub to: String,
    pub parallel: Option<NonZeroU32>,
    #[serde(default)]
    pub missing: bool,
    #[serde(default)]
    pub no_followers: bool,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackfillPlan {
    pub job: String,
    /// `None` for a dry run, and if there is nothing to do.
    pub id: Option<RunId>,
    pub total: u64,
    /// The jobs that may be run after it.
    pub followers: Vec<String>,
    /// Listed only for a dry run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<Window>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Window {
    pub last_success_due: Option<Time>,
    pub due: Time,
}

/// The job's own, and then that of each follower that has had a part so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RepairProgress {
    pub jobs: Vec<JobProgress>,
    pub is_over: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobProgress {
    pub job: String,
    #[serde(flatten)]
    pub counts: BackfillProgress,
}

pub fn rerun(service: &dyn Service, run: RunId) -> Result<Triggered, Refusal> {
    let entry = service.past_run(run)?;
    // A skip does not record what the run would have been given.
    let attempt = entry.kind.attempt().ok_or(Refusal::NeverStarted(run))?;
    let (details, due) = (attempt.details.clone(), entry.due);
    let start = match attempt.last_success_due {
        // Version 1 of the history kept no windows. The success before it is what the run had.
        None => (successes(service, &entry.job, None)?.into_iter())
            .filter(|it| it.role == Role::Usual && it.ended < entry.time && it.due < due)
            .map(|it| it.due)
            .max(),
        known => known,
    };
    service.start(&entry.job, Action::Rerun(Rerun { run, window: (start, due), details }))
}

pub fn backfill(service: &dyn Service, request: &BackfillRequest) -> Result<BackfillPlan, Refusal> {
    let jobs = service.jobs()?;
    let job = find(&jobs, &request.job)?;
    let parallel = request.parallel.map_or(1, NonZeroU32::get);
    if parallel > MAX_PARALLEL {
        return Err(Refusal::Invalid(format!("at most {MAX_PARALLEL} runs can go in parallel")));
    }
    let mut windows = windows(&job, request, Utc::now()).map_err(Refusal::Invalid)?;
    if request.missing {
        let successes = successes(service, job.name(), windows.first().map(|first| first.due))?;
        let done = successes.iter().filter(|it| it.role != Role::Custom).map(|it| it.due);
        let done: FxHashSet<Time> = done.collect();
        windows.retain(|window| !done.contains(&window.due));
    }
    let followers = Followers::new(&jobs).downstream(job.index());
    let followers = followers[1..].iter().filter(|_| !request.no_followers);
    let mut plan = BackfillPlan {
        job: request.job.clone(),
        id: None,
        total: windows.len() as u64,
        followers: followers.map(|&job| jobs.name(job).to_owned()).collect(),
        windows: Vec::new(),
    };
    if request.dry_run || windows.is_empty() {
        return Ok(BackfillPlan { windows, ..plan });
    }
    let mut backfill = Backfill::new(job.name(), parallel, !request.no_followers);
    windows.iter().for_each(|window| backfill.add((window.last_success_due, window.due)));
    match service.act(job.name(), Action::Backfill(backfill))? {
        Reply::Backfill(progress) => plan.id = progress.map(|progress| progress.id),
        other => return Err(refusal(job.name(), &other)),
    }
    Ok(plan)
}

/// A follower is asked after its leaders, so once they are done it has heard all that it will.
pub fn progress(service: &dyn Service, job: &str, id: RunId) -> Result<RepairProgress, Refusal> {
    let (set, mut jobs) = (service.jobs()?, Vec::new());
    for job in Followers::new(&set).downstream(find(&set, job)?.index()) {
        if let Reply::Backfill(Some(counts)) =
            service.act(set.name(job), Action::ShowBackfill(id))?
        {
            jobs.push(JobProgress { job: set.name(job).to_owned(), counts });
        }
    }
    Ok(RepairProgress { is_over: jobs.iter().all(|job| job.counts.is_over()), jobs })
}

/// Returns the watermark, after setting it if a time is given.
pub fn watermark(
    service: &dyn Service,
    job: &str,
    set: Option<&str>,
) -> Result<Option<Time>, Refusal> {
    let job = find(&service.jobs()?, job)?;
    let time = set.map(|text| parse_time(text, &job.settings().zone)).transpose();
    let time = time.map_err(|error| Refusal::Invalid(format!("the watermark: {error}")))?;
    if time > Some(Utc::now()) {
        return Err(Refusal::Invalid("a watermark cannot be in the future".into()));
    }
    match service.act(job.name(), Action::Watermark(time))? {
        Reply::Watermark(time) => Ok(time),
        other => Err(refusal(job.name(), &other)),
    }
}

fn find(jobs: &Arc<JobSet>, name: &str) -> Result<Job, Refusal> {
    let unknown = || Refusal::not_in(jobs, name);
    Ok(jobs.job(jobs.index_of(name).ok_or_else(unknown)?))
}

/// The job's instants in the range, each with the one before it.
fn windows(job: &Job, request: &BackfillRequest, now: Time) -> Result<Vec<Window>, String> {
    let Some(calendar) = job.schedule().calendar() else {
        let advice = match job.schedule().leaders() {
            [] => "it needs `cron`, `at`, or `every` without `initial_delay`",
            _ => "backfill one of the jobs that it runs after",
        };
        return Err(format!("`{}` has no calendar, so no past instants: {advice}", job.name()));
    };
    let zone = &job.settings().zone;
    let (from, _) = stretch(&request.from, zone).map_err(|error| format!("from: {error}"))?;
    let (last_begins, to) = stretch(&request.to, zone).map_err(|error| format!("to: {error}"))?;
    if last_begins > now {
        return Err(format!(
            "the range ends in the future: it is {} now",
            zone.local(now.trunc_subsecs(0))
        ));
    }
    if to < from {
        return Err("the range ends before it begins".into());
    }
    let mut previous = calendar.last_through(from - TICK);
    let instants = calendar.instants_after(from - TICK).take_while(|&due| due <= to.min(now));
    let windows = instants.map(|due| Window { last_success_due: previous.replace(due), due });
    let windows = Vec::from_iter(windows.take(MAX_INSTANTS + 1));
    if windows.len() > MAX_INSTANTS {
        return Err("the range has over 100,000 instants; take it in parts".into());
    }
    Ok(windows)
}

/// The first and last moment that the text stands for: a date alone is its whole day.
fn stretch(text: &str, zone: &Zone) -> Result<(Time, Time), TimeError> {
    if text.contains(':') {
        return parse_time(text, zone).map(|time| (time, time));
    }
    let date: NaiveDate = parse_time(text, &Zone::utc())?.date_naive();
    Ok((zone.start_of(date), zone.start_of(date + Days::new(1)) - TICK))
}

struct PastSuccess {
    due: Time,
    ended: Time,
    role: Role,
}

fn successes(
    service: &dyn Service,
    job: &str,
    since: Option<Time>,
) -> Result<Vec<PastSuccess>, Refusal> {
    let (job, only, limit) = (Some(job.to_owned()), EntryFilter::Finished, HistoryQuery::MAX_LIMIT);
    let entries = service.history(&HistoryQuery { job, since, only, limit })?.into_iter();
    let successes = entries.filter_map(|entry| match entry.kind {
        EntryKind::Finished { attempt, end } if end.outcome == Outcome::Success => {
            Some(PastSuccess { due: entry.due, ended: entry.time, role: attempt.details.role })
        }
        _ => None,
    });
    Ok(successes.collect())
}
