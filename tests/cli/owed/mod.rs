//! Work that is owed is done or reported, and done once: on one host and in a cluster alike.

mod clocks;
mod reloads;
mod restarts;
mod retries;

use crate::fixture::*;
use crate::host::*;

/// A run that fails waits for its retry until the test is over, and is alerted in the file `alerts`.
const SLOW_RETRY: &str = "retries = 1
    retry_delay = '1h'
    on_failure = 'echo $TASKPOOL_JOB $TASKPOOL_OUTCOME >> alerts'";

impl Host {
    /// Returns once a run of a job with [`SLOW_RETRY`] is between its attempts.
    fn fail_once(&self, job: &str) -> u64 {
        let run = self.begin(job, "test $TASKPOOL_ATTEMPT = 2");
        assert_eq!(self.outcomes(job, 1), ["failed"]);
        run
    }

    fn job_status(&self, job: &str) -> Value {
        let status = self.ask("status --json").json();
        status["jobs"].as_array().unwrap().iter().find(|it| it["name"] == job).unwrap().clone()
    }
}

/// Waits until several instants of a [`frequent_job`] have passed.
fn let_instants_pass() {
    std::thread::sleep(std::time::Duration::from_millis(400));
}
