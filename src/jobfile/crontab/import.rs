//! Writes a crontab as a job file that gives the same jobs.

use std::collections::BTreeMap;
use std::mem;

use toml::Value;

use super::reader::{CrontabReader, ReadLine};
use crate::job::{Command, Dir, Overlap, Scope, Settings};
use crate::jobfile::collector::Collector;
use crate::jobfile::draft::JobDraft;
use crate::jobfile::error::MAX_BYTES;
use crate::jobfile::source::Dialect;
use crate::schedule::format_exact_duration;

/// A key and its value, as TOML.
type Setting = (&'static str, String);

struct JobTable {
    /// The comments above the line, the header, the schedule and the command.
    head: String,
    settings: Vec<Setting>,
    /// The variables assigned since the first job.
    env: String,
}

#[derive(Default)]
struct Translation {
    /// Comments that open the file and belong to no job.
    opening: String,
    comments: String,
    shared_env: BTreeMap<String, String>,
    later_env: BTreeMap<String, String>,
    jobs: Vec<JobTable>,
    /// Each job repeats the variables above it, so their total size needs a limit.
    env_bytes: u64,
}

pub fn translate(text: &str, dialect: Dialect, collector: &mut Collector) -> String {
    let mut translation = Translation::default();
    CrontabReader::new(text, dialect, collector, |line| translation.take(line)).read();
    if translation.env_bytes > MAX_BYTES {
        let cause =
            format_args!("the job file would be larger than the limit of {} MiB", MAX_BYTES >> 20);
        collector.errors.add(0..0, cause, "move the variables above the first job");
    }
    translation.finish(dialect)
}

impl Translation {
    fn take(&mut self, line: ReadLine) {
        match line {
            ReadLine::Comment(comment) => {
                // TOML allows no control character but the tab in a comment.
                self.comments += &comment.replace(|c: char| c.is_control() && c != '\t', " ");
                self.comments.push('\n');
            }
            ReadLine::Blank if self.comments.is_empty() || self.comments.ends_with("\n\n") => {}
            ReadLine::Blank if self.jobs.is_empty() => {
                self.opening += &(mem::take(&mut self.comments) + "\n")
            }
            ReadLine::Blank => self.comments.push('\n'),
            ReadLine::Variable { name, value } if self.jobs.is_empty() => {
                self.opening += &mem::take(&mut self.comments);
                self.shared_env.insert(key(name), string(value));
            }
            ReadLine::Variable { name, value } => {
                drop(self.later_env.insert(key(name), string(value)))
            }
            ReadLine::Job { .. } if self.env_bytes > MAX_BYTES => {}
            ReadLine::Job { draft, has_zone } => {
                let head = mem::take(&mut self.comments) + &head(draft);
                let env: String = self
                    .later_env
                    .iter()
                    .map(|(name, value)| format!("env.{name} = {value}\n"))
                    .collect();
                self.env_bytes += env.len() as u64;
                self.jobs.push(JobTable {
                    head,
                    settings: settings(draft.settings, has_zone),
                    env,
                });
            }
        }
    }

    fn finish(self, dialect: Dialect) -> String {
        let lines = |settings: &mut dyn Iterator<Item = &Setting>| -> String {
            settings.map(|(key, value)| format!("{key} = {value}\n")).collect()
        };
        let mut shared = self.jobs.first().map(|job| job.settings.clone()).unwrap_or_default();
        shared.retain(|setting| {
            !["stdin", "scope"].contains(&setting.0)
                && self.jobs.iter().all(|job| job.settings.contains(setting))
        });
        let mut sections = vec![self.opening];
        if dialect == Dialect::Supercronic {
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
            sections.push(
                job.head
                    + &lines(&mut job.settings.iter().filter(|&own| !shared.contains(own)))
                    + &job.env,
            );
        }
        sections.push(self.comments);
        let sections =
            sections.iter().map(|section| section.trim_end()).filter(|section| !section.is_empty());
        sections.collect::<Vec<_>>().join("\n\n") + "\n"
    }
}

fn head(job: &JobDraft) -> String {
    let (Command::Script(script) | Command::Argv(script)) = job.command;
    let expression = job.expression.text.split_whitespace().collect::<Vec<_>>().join(" ");
    let (name, words) = (key(job.name), job.schedule.describe());
    format!(
        "[jobs.{name}]\ncron = {}  # {words}\ncommand = {}\n",
        string(&expression),
        string(script)
    )
}

/// Those settings that a crontab can give, where they differ from a job file's defaults.
fn settings(settings: &Settings, has_zone: bool) -> Vec<Setting> {
    let launch = &settings.launch;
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
        ("mail_to", settings.alerts.as_ref().map(|alerts| array(&alerts.mail_to))),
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
