//! Telling of included files that have errors: as events, in `status`, and by alerts.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use crate::event::{AlertKind, EventKind, Notification, Occasion};
use crate::job::{Command, FileSettings, JobIndex, JobSetBuilder, Settings};
use crate::jobfile::Loaded;
use crate::schedule::Schedule;
use crate::scheduler::Inbox;
use crate::sinks::alerts::AlertSink;

/// The name that `degraded` and `recovered` give them.
const PART: &str = "files";

pub struct BadFiles {
    /// Each file's errors, with none of its text.
    errors: Mutex<BTreeMap<String, String>>,
    inbox: Inbox,
    alerts: AlertSink,
}

impl BadFiles {
    pub fn new(inbox: Inbox, alerts: AlertSink) -> Self {
        Self { errors: Mutex::default(), inbox, alerts }
    }

    /// Reports what has changed since the previous load. A file is alerted once until it is mended.
    pub fn update(&self, loaded: &Loaded) {
        let mut known = self.errors.lock().unwrap_or_else(PoisonError::into_inner);
        let mut before = std::mem::take(&mut *known);
        let was_degraded = !before.is_empty();
        let alert = |name: &str, kind, text: &str| {
            loaded.defaults.iter().for_each(|defaults| self.alert(name, defaults, kind, text));
        };
        for file in &loaded.bad_files {
            let earlier = before.remove(&file.name);
            // One that is being written is neither bad nor mended yet.
            let current =
                if file.is_being_written { earlier.clone() } else { Some(file.errors.brief()) };
            let Some(reason) = current else { continue };
            if earlier.is_none() {
                alert(&file.name, AlertKind::Failure, &reason);
            }
            if earlier.as_ref() != Some(&reason) {
                self.inbox.report(EventKind::Degraded { part: PART, reason: reason.clone() });
            }
            known.insert(file.name.clone(), reason);
        }
        before.keys().for_each(|name| alert(name, AlertKind::Recovery, ""));
        if was_degraded && known.is_empty() {
            self.inbox.report(EventKind::Recovered { part: PART });
        }
    }

    /// A line for each file.
    pub fn messages(&self) -> Vec<String> {
        let errors = self.errors.lock().unwrap_or_else(PoisonError::into_inner);
        errors.values().map(|reason| format!("{PART}: {reason}")).collect()
    }

    /// It is not stored: the next daemon finds the error again, and sends its own.
    fn alert(&self, name: &str, defaults: &Settings, kind: AlertKind, text: &str) {
        let mut builder = JobSetBuilder::default();
        builder.push(name, Command::Script(""), &Schedule::Manual, defaults);
        let file = builder.build(FileSettings::default()).job(JobIndex(0));
        for notification in Occasion::of_file(&file, kind).notifications(chrono::Utc::now()) {
            let notification =
                Notification { output: Some(text.as_bytes().into()), ..notification };
            self.alerts.send(notification, file.clone(), None, None);
        }
    }
}
