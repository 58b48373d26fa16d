//! `--system`: where cron keeps its files, and the environment that it gives to jobs.

use std::path::Path;

use super::discovery::{Dependencies, Found};
use super::permissions::CronFlavour;
use super::source::Source;

const CRON_PATH: &str = "/usr/bin:/bin";

/// Cron's PAM session reads these, in this order.
const ENVIRONMENT_FILES: [&str; 2] = ["/etc/environment", "/etc/default/locale"];

/// The crontabs of this machine.
pub(super) struct SystemCrontabs {
    pub flavour: CronFlavour,
    /// Those with a user column.
    pub system: Vec<Found>,
    pub spool: Vec<Found>,
    /// Files in `/etc/cron.d` that Debian's cron passes over for their names.
    pub misnamed: Vec<Found>,
}

impl SystemCrontabs {
    pub fn find(dependencies: &mut Dependencies) -> Self {
        let (flavour, spool) = match Path::new("/etc/debian_version").exists() {
            true => (CronFlavour::Debian, "/var/spool/cron/crontabs"),
            // Alpine has Debian's spool, and cronie's rules fit its files.
            false if Path::new("/var/spool/cron/crontabs").is_dir() => {
                (CronFlavour::Cronie, "/var/spool/cron/crontabs")
            }
            false => (CronFlavour::Cronie, "/var/spool/cron"),
        };
        let name = |found: &Found| Some(found.as_ref().ok()?.file_name()?.to_str()?.to_owned());
        let is_plain =
            |name: String| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        let (packaged, misnamed): (Vec<_>, _) = (dependencies.job_files_in("/etc/cron.d".as_ref()))
            .into_iter()
            .partition(|found| flavour == CronFlavour::Cronie || name(found).is_none_or(is_plain));
        let mut system = dependencies.existing_files(vec![Ok(Source::SYSTEM_CRONTAB.into())]);
        system.extend(packaged);
        let mut spool = dependencies.job_files_in(spool.as_ref());
        // `crontab` writes `tmp.XXXXXX` and renames it; BusyBox's also leaves `cron.update`.
        let is_scratch = |name: String| name.starts_with("tmp.") || name == "cron.update";
        spool.retain(|found| !name(found).is_some_and(is_scratch));
        Self { flavour, system, spool, misnamed }
    }
}

/// The variables that every job starts with, besides those of its user's login.
pub(super) fn cron_environment(dependencies: &mut Dependencies) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    for path in ENVIRONMENT_FILES {
        dependencies.files.push(path.into());
        // PAM too goes on without a file that it cannot read.
        let text = std::fs::read_to_string(path).unwrap_or_default();
        variables.extend(text.lines().filter_map(assignment));
    }
    // Cron sets these itself, over what PAM gives it.
    variables.retain(|(name, _)| !["HOME", "LOGNAME", "PATH", "SHELL"].contains(&name.as_str()));
    variables.push(("PATH".to_owned(), CRON_PATH.to_owned()));
    variables
}

/// `NAME=value` as pam_env reads it: nothing is expanded, and any `#` starts a comment.
fn assignment(line: &str) -> Option<(String, String)> {
    let line = line.split('#').next()?.trim();
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let quoted = value.strip_prefix(['"', '\'']);
    let value = quoted.map_or(value, |rest| rest.strip_suffix(['"', '\'']).unwrap_or(rest));
    (is_name && !value.contains('\0')).then(|| (name.to_owned(), value.to_owned()))
}
