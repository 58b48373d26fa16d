//! What a keeper knows about the run that an attempt belongs to. It is part of the protocol.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::job::{Attempt, Cause, Log, RunDetails, RunId};
use crate::schedule::Time;

/// What a later daemon needs to know about an attempt, even if its job has left the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptLabel {
    pub job: String,
    pub run: RunId,
    pub attempt: u32,
    pub due: Time,
    pub cause: Cause,
    pub last_success_due: Option<Time>,
    #[serde(flatten)]
    pub details: Arc<RunDetails>,
    pub success_codes: Option<Vec<u8>>,
    pub log: Log,
}

impl AttemptLabel {
    pub fn of(attempt: &Attempt) -> Self {
        let settings = attempt.job.settings();
        Self {
            job: attempt.job.name().to_owned(),
            run: attempt.run,
            attempt: attempt.number,
            due: attempt.due,
            cause: attempt.cause,
            last_success_due: attempt.last_success_due,
            details: Arc::clone(&attempt.details),
            success_codes: settings.success_codes.clone(),
            log: settings.log,
        }
    }
}
