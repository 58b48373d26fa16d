//! Reads taskpool's own job file.

mod expand;
mod job;
mod keys;
mod notes;
mod schema;
mod settings;
mod syntax;
mod table;
mod values;

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::LazyLock;

use toml::de::DeTable;

use self::keys::{OwnKeys, PoolKeys, RetentionKeys, SharedKeys, TopKeys};
pub use self::schema::schema;
use self::settings::Defaults;
use self::table::{Context, Item, Key};
use self::values::Include;
use super::collector::{Collector, MAX_POOLS};
use crate::job::{FileSettings, PoolSpec, Retention, Settings, Workers};
use crate::schedule::Zone;

const TABLES: &[&str] = &["jobs", "defaults", "pools", "retention"];
const JOB_SHAPE: &str = "give each job a table of its own, under its name: [jobs.backup]";

/// What the main file says besides its jobs and pools.
#[derive(Default)]
pub(super) struct MainFile {
    pub settings: FileSettings,
    pub includes: Vec<Include>,
    defaults: Option<Defaults<'static>>,
}

impl MainFile {
    /// The settings of a job that has no keys of its own.
    pub fn default_settings(&self) -> Option<Settings> {
        Some(self.defaults.as_ref()?.settings(&SharedKeys::default(), Zone::utc()))
    }
}

/// Hands the jobs of the main file to `collector`.
pub(super) fn read_main(text: &str, folder: &Path, collector: &mut Collector) -> MainFile {
    let context = &mut Context { text, folder, collector, damaged: Vec::new() };
    let Some(document) = syntax::parse(text, context) else {
        return MainFile::default();
    };
    let top = read_top(&document, context);
    let shape = "write [retention], and `max_age = \"30d\"` below";
    let retention = read_retention(section(&document, "retention", shape, context), context);
    let settings = FileSettings {
        workers: top.workers.get().copied(),
        max_workers: top.max_workers.get().and_then(|most| NonZeroU32::new(most.0)),
        retention,
        ..FileSettings::default()
    };
    let includes = top.include.get().cloned().unwrap_or_default();
    MainFile { settings, includes, defaults: Some(read_tables(&document, None, context)) }
}

/// Hands the jobs of any further file to `collector`.
pub(super) fn read_included(text: &str, folder: &Path, main: &MainFile, collector: &mut Collector) {
    let context = &mut Context { text, folder, collector, damaged: Vec::new() };
    let Some(mut document) = syntax::parse(text, context) else { return };
    // A file that can be left out must not decide how much history is deleted.
    for name in TopKeys::NAMES.iter().chain(&["retention"]) {
        if let Some((key, _)) = document.remove_entry(*name) {
            let advice = "move it to the job file whose `include` names this one";
            context.error(key.span(), format_args!("only the main file can have `{name}`"), advice);
        }
    }
    read_top(&document, context);
    read_tables(&document, main.defaults.as_ref(), context);
}

/// Reads the tables that any file can have, and returns its defaults.
fn read_tables<'a>(
    document: &DeTable,
    main: Option<&'a Defaults<'a>>,
    context: &mut Context,
) -> Defaults<'a> {
    let jobs = section(document, "jobs", JOB_SHAPE, context);
    let defaults = section(document, "defaults", "write [defaults], and its keys below", context);
    let pools = section(document, "pools", "write [pools.NAME], and `workers = 1` below", context);
    read_pools(pools, context);
    let defaults = Defaults::new(read_defaults(defaults, context), main, context.folder);
    read_jobs(jobs, &defaults, context);
    defaults
}

/// The table called `name`, which is empty if it is absent.
fn section<'t, 'i>(
    document: &'t DeTable<'i>,
    name: &str,
    shape: &str,
    context: &mut Context,
) -> &'t DeTable<'i> {
    static EMPTY: LazyLock<DeTable> = LazyLock::new(DeTable::new);
    let entry = document.get_key_value(name);
    entry.and_then(|(key, item)| context.table(key, item, shape)).unwrap_or(&EMPTY)
}

fn in_file_order<'t, 'i>(table: &'t DeTable<'i>) -> Vec<(&'t Key<'i>, &'t Item<'i>)> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_cached_key(|(key, _)| key.span().start);
    entries
}

fn read_top(document: &DeTable, context: &mut Context) -> TopKeys {
    let mut top = TopKeys::default();
    for (key, item) in document {
        let name = key.get_ref().as_ref();
        if TABLES.contains(&name) || top.take(key, item, context) {
            continue;
        }
        let unknown = format!("unknown key `{name:.64}`");
        if item.get_ref().is_array() && ["job", "task", "tasks"].contains(&name) {
            context.error(key.span(), unknown, JOB_SHAPE);
        } else if item.get_ref().get("command").is_some() {
            context.error(key.span(), unknown, format_args!("for a job, write [jobs.{name}]"));
        } else if OwnKeys::NAMES.contains(&name) {
            context.error(
                key.span(),
                unknown,
                "put it under a job's header, such as [jobs.backup]",
            );
        } else if SharedKeys::NAMES.contains(&name) && name != "pool" {
            context.error(key.span(), unknown, "put it under [defaults] or a job's header");
        } else {
            context.unknown_key(key, &[TABLES, TopKeys::NAMES].concat(), job::misplaced(key));
        }
    }
    if let (Some(Workers::Exactly(workers)), Some((most, span))) =
        (top.workers.get(), top.max_workers.located())
        && most.0 < workers.get()
    {
        context.error(
            span,
            "`max_workers` is less than `workers`",
            format_args!("write at least {workers}"),
        );
    }
    top
}

fn read_retention(table: &DeTable, context: &mut Context) -> Retention {
    let mut keys = RetentionKeys::default();
    for (key, item) in table {
        if !keys.take(key, item, context) {
            context.unknown_key(
                key,
                RetentionKeys::NAMES,
                "write `max_age`, `runs_per_job` or `max_output`",
            );
        }
    }
    let plain = Retention::default();
    Retention {
        max_age: keys.max_age.get().map_or(plain.max_age, |age| age.0),
        runs_per_job: keys.runs_per_job.get().map_or(plain.runs_per_job, |count| count.0),
        output_bytes: keys.max_output.get().map_or(plain.output_bytes, |size| size.0),
    }
}

fn read_pools(pools: &DeTable, context: &mut Context) {
    // The collector refuses the first that is past the limit.
    for (name, item) in in_file_order(pools).into_iter().take(MAX_POOLS + 1) {
        job::check_name(name, context);
        let mut keys = PoolKeys::default();
        if let Some(table) =
            context.table(name, item, "write [pools.NAME], and `workers = 1` below")
        {
            if table.is_empty() {
                context.missing(name.span(), "a pool needs a size", "add `workers = 1`");
            }
            for (key, item) in table {
                if !keys.take(key, item, context) {
                    context.unknown_key(key, PoolKeys::NAMES, "a pool has only `workers`");
                }
            }
        }
        // A pool with a mistake is still declared, so that its jobs are not blamed too.
        let workers = keys.workers.get().and_then(|count| NonZeroU32::new(count.0));
        let workers = workers.unwrap_or(NonZeroU32::MIN);
        let pool = PoolSpec { name: name.get_ref().to_string(), workers };
        context.collector.declare_pool(pool, name.span());
    }
}

fn read_defaults(table: &DeTable, context: &mut Context) -> SharedKeys {
    let mut keys = SharedKeys::default();
    for (key, item) in table {
        let name = key.get_ref().as_ref();
        if OwnKeys::NAMES.contains(&name) {
            context.error(
                key.span(),
                format_args!("`{name}` cannot have a default"),
                "move it into each job",
            );
        } else if !keys.take(key, item, context) {
            context.unknown_key(key, SharedKeys::NAMES, job::misplaced(key));
        }
    }
    if context.collector.is_checking() {
        notes::on_env(&keys, &mut context.collector.notes);
    }
    keys
}

fn read_jobs(jobs: &DeTable, defaults: &Defaults, context: &mut Context) {
    let entries = in_file_order(jobs);
    if let Some((name, _)) = entries.get(context.collector.job_limit()) {
        return context.collector.refuse_job_count(name.span());
    }
    for (name, item) in entries {
        if context.collector.is_too_large() {
            return;
        }
        let jobs_before = context.collector.symbols.job_spans.len();
        if let Some(table) = context.table(name, item, JOB_SHAPE) {
            job::read(name, table, defaults, context);
        }
        let symbols = &mut context.collector.symbols;
        if symbols.job_spans.len() == jobs_before {
            symbols.invalid_jobs.push(name.get_ref().to_string());
        }
    }
}
