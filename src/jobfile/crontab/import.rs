//! Writes crontabs as one job file that gives the same jobs.

use std::collections::BTreeMap;
use std::mem;

use toml::Value;

use super::reader::{Observer, ReadLine};
use crate::job::{Command, Dir, MailOn, Overlap, Scope, Settings};
use crate::jobfile::draft::JobDraft;
use crate::jobfile::error::MAX_BYTES;
use crate::jobfile::input::{Dialect, InputFile, Origin};
use crate::schedule::{Schedule, format_exact_duration};

/// A key and its value, as TOML.
type Setting = (&'static str, String);

struct JobTable {
    /// The comments above the line, the header, the schedule and the command.
    head: String,
    settings: Vec<Setting>,
    /// The variables above it that do not go into `[defaults.env]`.
    env: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Translation {
    /// The variables at the top of one file must then not reach the jobs of another.
    has_many_files: bool,
    has_supercronic: bool,
    crontabs: usize,
    job_files: usize,
    /// Comments that open the file and belong to no job.
    opening: String,
    comments: String,
    shared_env: BTreeMap<String, String>,
    later_env: BTreeMap<String, String>,
    jobs: Vec<JobTable>,
    /// Each job repeats the variables above it, so their total size needs a limit.
    env_bytes: u64,
}

impl Observer for Translation {
    fn file(&mut self, input: &InputFile) {
        self.has_many_files |= input.origin != Origin::Main;
        self.has_supercronic |= input.dialect == Some(Dialect::Supercronic);
        self.later_env.clear();
        let name = input.name();
        if input.dialect.is_none() {
            self.job_files += 1;
            self.opening += &format!("# Left out, as it is a job file already: {name}\n");
            return;
        }
        self.crontabs += 1;
        if self.has_many_files {
            let gap =
                if self.comments.is_empty() || self.comments.ends_with("\n\n") { "" } else { "\n" };
            self.comments += &format!("{gap}# ---- {name} ----\n\n");
        }
    }

    fn line(&mut self, line: ReadLine) {
        let is_at_top = self.jobs.is_empty() && !self.has_many_files;
        match line {
            ReadLine::Comment(comment) => {
                // TOML allows no control character but the tab in a comment.
                self.comments += &comment.replace(|c: char| c.is_control() && c != '\t', " ");
                self.comments.push('\n');
            }
            ReadLine::Blank if self.comments.is_empty() || self.comments.ends_with("\n\n") => {}
            ReadLine::Blank if is_at_top => self.opening += &(mem::take(&mut self.comments) + "\n"),
            ReadLine::Blank => self.comments.push('\n'),
            ReadLine::Variable { name, value } if is_at_top => {
                self.opening += &mem::take(&mut self.comments);
                self.shared_env.insert(key(name), string(value));
            }
            ReadLine::Variable { name, value } => {
                drop(self.later_env.insert(key(name), string(value)))
            }
            ReadLine::Job { .. } if self.env_bytes > MAX_BYTES => {}
            ReadLine::Job { draft, has_zone } => {
                let head = mem::take(&mut self.comments) + &head(draft);
                let env = self.later_env.clone();
                let length =
                    |(name, value): (&String, &String)| format!("env.{name} = {value}\n").len();
                self.env_bytes += env.iter().map(length).sum::<usize>() as u64;
                self.jobs.push(JobTable {
                    head,
                    settings: settings(draft.settings, has_zone),
                    env,
                });
            }
        }
    }
}

impl Translation {
    pub fn new(has_many_files: bool) -> Self {
        Self { has_many_files, ..Self::default() }
    }

    pub fn is_only_job_files(&self) -> bool {
        self.crontabs == 0 && self.job_files > 0
    }

    /// Moves the variables that all jobs have into `[defaults.env]`.
    fn share_variables(&mut self) {
        let mut shared = self.jobs.first().map(|job| job.env.clone()).unwrap_or_default();
        shared.retain(|name, value| self.jobs.iter().all(|job| job.env.get(name) == Some(value)));
        for job in &mut self.jobs {
            job.env.retain(|name, _| !shared.contains_key(name));
        }
        self.shared_env.extend(shared);
    }

    /// `None` if it would be too large to load.
    pub fn finish(mut self) -> Option<String> {
        if self.env_bytes > MAX_BYTES {
            return None;
        }
        self.share_variables();
        let lines = |settings: &mut dyn Iterator<Item = &Setting>| -> String {
            settings.map(|(key, value)| format!("{key} = {value}\n")).collect()
        };
        let mut shared = self.jobs.first().map(|job| job.settings.clone()).unwrap_or_default();
        shared.retain(|setting| {
            !["stdin", "scope"].contains(&setting.0)
                && self.jobs.iter().all(|job| job.settings.contains(setting))
        });
        let mut sections = vec![self.opening];
        if self.has_supercronic {
            sections.push(
                "# Jobs start in this file's folder. For another, set `dir` under [defaults]."
                    .to_owned(),
            );
        }
        if !shared.is_empty() {
            sections.push(format!("[defaults]\n{}", lines(&mut shared.iter())));
        }
        if !self.shared_env.is_empty() {
            let assignments =
                self.shared_env.iter().map(|(name, value)| format!("{name} = {value}\n"));
            sections.push(format!("[defaults.env]\n{}", assignments.collect::<String>()));
        }
        for job in self.jobs {
            let env = job.env.iter().map(|(name, value)| format!("env.{name} = {value}\n"));
            sections.push(
                job.head
                    + &lines(&mut job.settings.iter().filter(|&own| !shared.contains(own)))
                    + &env.collect::<String>(),
            );
        }
        sections.push(self.comments);
        let sections =
            sections.iter().map(|section| section.trim_end()).filter(|section| !section.is_empty());
        Some(sections.collect::<Vec<_>>().join("\n\n") + "\n")
    }
}

fn head(job: &JobDraft) -> String {
    let (Command::Script(script) | Command::Argv(script)) = job.command;
    let expression = job.expression.text.split_whitespace().collect::<Vec<_>>().join(" ");
    let schedule = match job.schedule {
        Schedule::Manual => format!("manual = true  # `{expression}` never comes"),
        schedule => format!("cron = {}  # {}", string(&expression), schedule.describe()),
    };
    format!("[jobs.{}]\n{schedule}\ncommand = {}\n", key(job.name), string(script))
}

/// Those settings that a crontab can give, where they differ from a job file's defaults.
fn settings(settings: &Settings, has_zone: bool) -> Vec<Setting> {
    let (launch, alerts) = (&settings.launch, settings.alerts.as_deref());
    let mail_on = alerts.and_then(|alerts| match alerts.mail_on {
        MailOn::All => None,
        MailOn::Output => Some("output"),
        MailOn::Failure => Some("failure"),
    });
    let array = |words: &Vec<String>| Value::from(words.clone()).to_string();
    let all = [
        ("timezone", has_zone.then(|| string(settings.zone.name()))),
        ("overlap", matches!(settings.overlap, Overlap::Allow { .. }).then(|| string("allow"))),
        ("dir", (launch.dir == Dir::Home).then(|| string("~"))),
        ("user", launch.user.as_deref().map(string)),
        ("shell", launch.shell.as_ref().map(array)),
        ("stdin", launch.stdin.as_deref().map(string)),
        (
            "jitter",
            (!settings.jitter.is_zero()).then(|| string(&format_exact_duration(settings.jitter))),
        ),
        ("jitter_group", settings.jitter_group.as_deref().map(string)),
        ("mail_to", alerts.map(|alerts| array(&alerts.mail_to))),
        ("mail_from", alerts.and_then(|alerts| alerts.mail_from.as_deref()).map(string)),
        ("mail_on", mail_on.map(string)),
        ("scope", (settings.scope == Scope::Host).then(|| string("host"))),
    ];
    all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

fn string(text: &str) -> String {
    Value::from(text).to_string()
}

fn key(name: &str) -> String {
    toml_writer::ToTomlKey::to_toml_key(name)
}
