//! What `--listen` serves.

mod api;
pub mod browser;
mod dashboard;
mod metrics;
mod security;
mod server;

use ureq::http::{Request, Response};

use crate::fixture::{Daemon, Folder, Value, WAIT_LIMIT};

const TOKEN: &str = "t0ken/+=&#%";

/// A daemon that listens on a free port of loopback.
struct Site {
    daemon: Daemon,
    address: String,
    folder: Folder,
}

impl Site {
    fn serving(jobs: &str) -> Self {
        Self::start(Folder::with_jobs(jobs), Some(TOKEN), &[])
    }

    fn start(folder: Folder, token: Option<&str>, arguments: &[&str]) -> Self {
        let mut command = folder.command(&["run", "--json", "--listen", "0"]);
        let daemon =
            Daemon::start(command.args(arguments).envs(token.map(|it| ("TASKPOOL_TOKEN", it))));
        let address = daemon.seen("ready", None)[0]["listen"].as_str().unwrap().to_owned();
        Self { daemon, address, folder }
    }

    fn open(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> Response<ureq::Body> {
        let request =
            Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        agent().run(request.body("").unwrap()).unwrap()
    }

    fn send(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> Response<String> {
        self.open(method, path, headers).map(|mut body| body.read_to_string().unwrap())
    }

    fn signed(&self, method: &str, path: &str) -> Response<String> {
        self.send(method, path, &[("Authorization", &format!("Bearer {TOKEN}"))])
    }

    #[track_caller]
    fn json(&self, method: &str, path: &str) -> Value {
        let response = self.signed(method, path);
        assert_eq!(response.status(), 200, "{}", response.body());
        serde_json::from_str(response.body()).unwrap()
    }

    /// What `taskpool dashboard` prints.
    fn link(&self) -> String {
        self.folder.taskpool(&["dashboard"]).with_status(0).stdout.trim().to_owned()
    }
}

pub fn agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    config.timeout_global(Some(WAIT_LIMIT)).build().new_agent()
}
