//! The installed service, as tests see and steer it.

use crate::artifacts::PACKAGE;
use crate::fixture::Value;
use crate::machine::Guest;

pub const JOB_FILE: &str = "/etc/taskpool/jobs.toml";

/// The start of a command that is addressed to the service, also while it is down.
pub const TASKPOOL: &str = "taskpool --state-dir /var/lib/taskpool";

/// The service's cgroup.
pub const CGROUP: &str = "/sys/fs/cgroup/system.slice/taskpool.service";

/// A job that runs on `trigger`. `keys` are further lines of TOML.
pub fn manual_job(name: &str, script: &str, keys: &str) -> String {
    format!("[jobs.{name}]\nmanual = true\ncommand = {}\n{keys}\n", Value::from(script))
}

/// A job for [`Guest::begin`], which prints 1, 2, 3… until [`Guest::finish`].
pub fn long_job(name: &str, keys: &str) -> String {
    let script = format!(
        "echo $$ >/tmp/{name}.pid
         until [ -e /tmp/{name}.end ]; do echo $((n += 1)); echo $n >/tmp/{name}.n; sleep 0.5; done
         exit 7"
    );
    manual_job(name, &script, keys)
}

impl Guest {
    /// A guest on which the package has just been installed from `taskpool.deb`.
    pub fn with_package() -> Self {
        let guest = Self::boot(&[("taskpool.deb", &PACKAGE)]);
        guest.sh("dpkg --install taskpool.deb");
        guest
    }

    /// A guest whose service is enabled and runs these jobs.
    pub fn with_service(jobs: &str) -> Self {
        let guest = Self::with_package();
        guest.start_service(jobs);
        guest
    }

    pub fn start_service(&self, jobs: &str) {
        self.write(JOB_FILE, jobs);
        self.sh("systemctl enable --now taskpool");
    }

    /// What `systemctl show` says of the service.
    pub fn property(&self, name: &str) -> String {
        self.sh(&format!("systemctl show --value --property {name} taskpool"))
    }

    /// What the service, and systemd about it, have logged.
    pub fn journal(&self) -> String {
        self.sh("journalctl --sync; journalctl --unit taskpool --output cat")
    }

    /// The job's entries of one kind (`finished`, `running`, `skipped` or `missed`), newest first.
    pub fn history(&self, job: &str, event: &str) -> Vec<Value> {
        self.entries(job).into_iter().filter(|entry| entry["event"] == event).collect()
    }

    /// What is not over comes first.
    fn entries(&self, job: &str) -> Vec<Value> {
        serde_json::from_str(&self.sh(&format!("{TASKPOOL} history {job} --json --all"))).unwrap()
    }

    /// Triggers a job, and returns the history entry of its end.
    #[track_caller]
    pub fn run_job(&self, job: &str) -> Value {
        let earlier = self.history(job, "finished").len();
        self.sh(&format!("{TASKPOOL} trigger {job}"));
        self.eventually(&format!("the end of {job}"), || {
            self.history(job, "finished").into_iter().rev().nth(earlier)
        })
    }

    /// Waits until the job's latest run is over, and returns the history entry of its end.
    #[track_caller]
    pub fn ending(&self, job: &str) -> Value {
        self.eventually(&format!("the end of {job}"), || {
            let is_a_run =
                |entry: &Value| entry["event"] != "missed" && entry["event"] != "skipped";
            self.entries(job).into_iter().find(is_a_run).filter(|run| run["event"] == "finished")
        })
    }

    /// Starts a [`long_job`], and returns its process id.
    #[track_caller]
    pub fn begin(&self, job: &str) -> String {
        self.sh(&format!("rm -f /tmp/{job}.*; {TASKPOOL} trigger {job}"));
        self.eventually("the run to be saved", || self.history(job, "running").pop());
        self.until(&format!("test -s /tmp/{job}.n; cat /tmp/{job}.pid"))
    }

    /// Waits until a [`long_job`] has printed further lines.
    #[track_caller]
    pub fn await_progress(&self, job: &str) {
        let so_far = self.until(&format!("grep . /tmp/{job}.n"));
        self.until(&format!("test \"$(cat /tmp/{job}.n)\" -gt $(({so_far} + 1))"));
    }

    /// Lets a [`long_job`] end, checks that its status and each of its lines were recorded, and
    /// returns the history entry of its end.
    #[track_caller]
    pub fn finish(&self, job: &str) -> Value {
        self.await_progress(job);
        self.sh(&format!("touch /tmp/{job}.end"));
        let ending = self.ending(job);
        assert_eq!((&ending["outcome"], &ending["exit_code"]), (&"failed".into(), &7.into()));
        let printed = self.sh(&format!("seq $(cat /tmp/{job}.n)"));
        assert_eq!(self.sh(&format!("{TASKPOOL} logs {job}")), printed);
        ending
    }

    /// Kills the daemon, and waits until systemd has started another.
    #[track_caller]
    pub fn crash_daemon(&self) {
        let pid = self.property("MainPID");
        self.sh(&format!("kill -KILL {pid}"));
        self.eventually("a new daemon", || {
            assert_ne!(self.property("ActiveState"), "failed");
            let is_new = ![&*pid, "0"].contains(&&*self.property("MainPID"));
            (is_new && self.property("SubState") == "running").then_some(())
        });
    }
}
