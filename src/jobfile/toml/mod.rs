//! Reads taskpool's own job file.

mod after;
mod job;
mod keys;
mod schema;
mod settings;
mod syntax;
mod table;
mod values;

use std::num::NonZeroU32;
use std::path::Path;

use toml::de::DeTable;

use self::keys::{OwnKeys, PoolKeys, RetentionKeys, SharedKeys, TopKeys};
pub use self::schema::schema;
use self::settings::Defaults;
use self::table::{Context, Item, Key};
use super::collector::{Collector, MAX_JOBS};
use crate::job::{FileSettings, PoolSpec, Retention, Workers};

const TABLES: &[&str] = &["jobs", "defaults", "pools", "retention"];
const MAX_POOLS: usize = 1000;
const JOB_SHAPE: &str = "give each job a table of its own, under its name: [jobs.backup]";

/// Hands the jobs of `text` to `collector`, and returns what the file says besides.
pub(super) fn read(text: &str, folder: &Path, collector: &mut Collector) -> FileSettings {
    let context = &mut Context { text, folder, pools: Vec::new(), collector, damaged: Vec::new() };
    let Some(document) = syntax::parse(text, context) else {
        return FileSettings::default();
    };
    let empty = DeTable::new();
    let mut section = |name, shape| {
        let entry = document.get_key_value(name);
        entry.and_then(|(key, item)| context.table(key, item, shape)).unwrap_or(&empty)
    };
    let jobs = section("jobs", JOB_SHAPE);
    let defaults = section("defaults", "write [defaults], and its keys below");
    let pools = section("pools", "write [pools.NAME], and `workers = 1` below");
    let retention = section("retention", "write [retention], and `max_age = \"30d\"` below");

    let (workers, max_workers) = read_top(&document, context);
    let retention = read_retention(retention, context);
    context.pools = read_pools(pools, context);
    let defaults = read_defaults(defaults, context);
    read_jobs(jobs, &defaults, context);
    FileSettings { workers, max_workers, pools: std::mem::take(&mut context.pools), retention }
}

fn in_file_order<'t, 'i>(table: &'t DeTable<'i>) -> Vec<(&'t Key<'i>, &'t Item<'i>)> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_cached_key(|(key, _)| key.span().start);
    entries
}

fn read_top(document: &DeTable, context: &mut Context) -> (Option<Workers>, Option<NonZeroU32>) {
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
    (top.workers.get().copied(), top.max_workers.get().and_then(|most| NonZeroU32::new(most.0)))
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

fn read_pools(pools: &DeTable, context: &mut Context) -> Vec<PoolSpec> {
    let pools = in_file_order(pools);
    if let Some((name, _)) = pools.get(MAX_POOLS) {
        context.error(
            name.span(),
            format_args!("more pools than the limit of {MAX_POOLS}"),
            "merge some",
        );
    }
    let read_pool = |(name, item): (&Key, &Item)| {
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
        PoolSpec { name: name.get_ref().to_string(), workers: workers.unwrap_or(NonZeroU32::MIN) }
    };
    pools.into_iter().take(MAX_POOLS).map(read_pool).collect()
}

fn read_defaults(table: &DeTable, context: &mut Context) -> Defaults {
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
    Defaults::new(keys, context.folder)
}

fn read_jobs(jobs: &DeTable, defaults: &Defaults, context: &mut Context) {
    let entries = in_file_order(jobs);
    if let Some((name, _)) = entries.get(MAX_JOBS) {
        return context.collector.refuse_job_count(name.span());
    }
    let mut dependents = Vec::new();
    for (name, item) in entries {
        if context.collector.is_too_large() {
            return;
        }
        if let Some(table) = context.table(name, item, JOB_SHAPE)
            && let Some(needs) = job::read(name, table, defaults, context)
        {
            dependents.push((name.get_ref().as_ref(), needs));
        }
    }
    after::check(&dependents, jobs, context);
}
