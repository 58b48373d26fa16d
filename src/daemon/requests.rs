//! Carrying out control requests: each is a quick question to the policy, or a read of the store.

use std::sync::Arc;
use std::time::Duration;

use chrono::{Datelike, SubsecRound, TimeDelta};

use super::endings::Endings;
use super::reload::Reloader;
use super::{Inbox, state};
use crate::control::{Refusal, Reloaded, RunEnd, Service, StatusReport, Triggered};
use crate::history::{History, HistoryEntry, HistoryQuery, LogQuery, LogReader, read_logs};
use crate::job::{JobIndex, RunId};
use crate::policy::{Input, Moment, Policy, TriggerError};
use crate::schedule::Time;
use crate::sinks::alerts::ChannelHealth;
use crate::store::{SaveWatch, Store, StoreError};

pub struct Requests {
    pub inbox: Inbox,
    pub reloader: Arc<Reloader>,
    pub store: Option<Store>,
    pub endings: Arc<Endings>,
    pub alerts: Arc<ChannelHealth>,
    /// The link that signs in to the dashboard, if there is one.
    pub link: Option<String>,
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Requests {
    fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Policy, Moment) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        self.inbox.ask(question).ok_or(Refusal::ShuttingDown)
    }

    /// The name is looked up on the deciding thread, so that no reload can come in between.
    fn act_on<T: Send + 'static>(
        &self,
        job: &str,
        action: impl FnOnce(&mut Policy, JobIndex, Moment) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let name = job.to_owned();
        let done = self.ask(move |policy, now| match policy.jobs().index_of(&name) {
            Some(index) => Ok(action(policy, index, now)),
            None => Err(Arc::clone(policy.jobs())),
        })?;
        done.map_err(|jobs| Refusal::unknown_job(job, jobs.indices().map(|it| jobs.name(it))))
    }

    fn store(&self) -> Result<&Store, Refusal> {
        self.store.as_ref().ok_or(Refusal::NoState)
    }

    /// What a person was told is done must not be undone by a crash a moment later.
    fn save_now(&self) {
        // The answer came before the decision's records were handed over; this one comes after.
        self.inbox.ask(|_, _| ());
        self.store.iter().for_each(Store::flush);
    }
}

impl Service for Requests {
    fn status(&self) -> Result<StatusReport, Refusal> {
        let mut report = StatusReport::from(self.ask(|policy, now| policy.status(now))?);
        let trouble = self.store.as_ref().and_then(Store::write_error);
        report.degraded.extend(trouble.map(|reason| format!("{}: {reason}", state::PART)));
        report.degraded.extend(self.alerts.messages());
        Ok(report)
    }

    fn health_check(&self) -> Result<(), Refusal> {
        self.ask(|_, _| ())
    }

    fn history(&self, query: &HistoryQuery) -> Result<Vec<HistoryEntry>, Refusal> {
        Ok(self.store()?.reader()?.entries(query)?)
    }

    fn logs(&self, query: &LogQuery, reader: LogReader<'_>) -> Result<(), Refusal> {
        let store = self.store()?;
        // Before the first read, so that no save falls between reading and watching.
        let mut watch = query.follow.then(|| store.watch());
        Ok(read_logs(
            &store.reader()?,
            query,
            || watch.as_mut().is_some_and(SaveWatch::wait),
            reader,
        )?)
    }

    fn trigger(&self, job: &str) -> Result<Triggered, Refusal> {
        let triggered = self.act_on(job, Policy::trigger)?;
        // The run is known to `wait` and `logs` only once the decision's records are handed over.
        self.inbox.ask(|_, _| ());
        let job = job.to_owned();
        match triggered {
            Ok((run, due)) => Ok(Triggered { job, due, run }),
            Err(TriggerError::Skipped(reason)) => Err(Refusal::Skipped { job, reason }),
            Err(TriggerError::ShuttingDown) => Err(Refusal::ShuttingDown),
            Err(TriggerError::Disabled) => Err(Refusal::Disabled { job }),
        }
    }

    fn wait(&self, run: &Triggered, patience: Duration) -> Result<Option<RunEnd>, Refusal> {
        self.endings.wait(run.run, patience)
    }

    fn cancel(&self, job: &str) -> Result<Vec<RunId>, Refusal> {
        self.act_on(job, Policy::cancel)
    }

    fn pause(&self, job: &str, duration: Option<Duration>) -> Result<Option<Time>, Refusal> {
        let until = duration.map(end_of_pause).transpose()?;
        self.act_on(job, move |policy, job, now| policy.pause(job, until, now))?;
        self.save_now();
        Ok(until)
    }

    fn resume(&self, job: &str) -> Result<bool, Refusal> {
        self.act_on(job, Policy::resume).inspect(|_| self.save_now())
    }

    fn dashboard(&self) -> Result<String, Refusal> {
        self.link.clone().ok_or(Refusal::NoDashboard)
    }

    fn reload(&self) -> Result<Reloaded, Refusal> {
        self.reloader.reload().inspect(|_| self.save_now())
    }

    fn stop(&self, now: bool) -> Result<(), Refusal> {
        let input = if now { Input::Stop } else { Input::Shutdown };
        // No answer means that it has ended already, which is what was asked for.
        self.inbox.ask(move |policy, moment| policy.handle(input, moment));
        Ok(())
    }
}

pub(super) fn end_of_pause(duration: Duration) -> Result<Time, Refusal> {
    let now = chrono::Utc::now().trunc_subsecs(3);
    let end = TimeDelta::from_std(duration).ok().and_then(|it| now.checked_add_signed(it));
    end.filter(|end| end.year() <= 9999)
        .ok_or_else(|| Refusal::Failed("that pause is too long; give it no end instead".into()))
}
