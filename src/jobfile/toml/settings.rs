//! A job's settings, from its own keys over those of `[defaults]`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;

use super::keys::SharedKeys;
use super::values::{CatchUpMode, CommandLine, OverlapMode, Url};
use crate::job::{Alerts, CatchUp, Dir, Env, Hook, Launch, Overlap, Retry, Settings, Stopping};
use crate::schedule::Zone;

/// `[defaults]`, with what its jobs can share made once.
pub struct Defaults<'a> {
    keys: SharedKeys,
    /// Those of the main file, if these are of an included one.
    main: Option<&'a Defaults<'a>>,
    env: Env,
    dir: Dir,
}

/// The value of a key in the job, or else in the nearest `[defaults]` that has it.
macro_rules! pick {
    ($defaults:ident, $job:ident . $key:ident) => {
        $defaults
            .layers($job)
            .map(|keys| &keys.$key)
            .find(|it| it.key().is_some())
            .and_then(|it| it.get())
    };
}
pub(super) use pick;

impl<'a> Defaults<'a> {
    pub fn new(keys: SharedKeys, main: Option<&'a Self>, folder: &Path) -> Self {
        let env = with_env_of(&keys, &main.map(|main| main.env.clone()).unwrap_or_default());
        Self { keys, main, env, dir: Dir::Path(folder.into()) }
    }

    /// The job's keys, then those of its file's defaults, then those of the main file's.
    pub fn layers<'k>(
        &'k self,
        job: &'k SharedKeys,
    ) -> impl DoubleEndedIterator<Item = &'k SharedKeys> {
        [job, &self.keys].into_iter().chain(self.main.map(|main| &main.keys))
    }

    pub fn settings(&self, job: &SharedKeys, zone: Zone) -> Settings {
        let plain = Settings::new(zone);
        let params = [&self.keys, job].into_iter().filter_map(|keys| keys.params.get());
        Settings {
            enabled: pick!(self, job.enabled).copied().unwrap_or(plain.enabled),
            description: pick!(self, job.description).cloned(),
            run_at_start: pick!(self, job.run_at_start).copied().unwrap_or(plain.run_at_start),
            jitter: pick!(self, job.jitter).copied().unwrap_or(plain.jitter),
            jitter_group: pick!(self, job.jitter_group).and_then(|it| it.as_deref()).map(Box::from),
            overlap: self.overlap(job),
            stopping: self.stopping(job),
            retry: self.retry(job),
            success_codes: pick!(self, job.success_codes)
                .map(|codes| codes.0.clone())
                .filter(|codes| *codes != [0]),
            catch_up: self.catch_up(job),
            on_shutdown: pick!(self, job.on_shutdown).copied().unwrap_or(plain.on_shutdown),
            pool: pick!(self, job.pool).copied().unwrap_or(plain.pool),
            workload: pick!(self, job.workload).copied(),
            launch: self.launch(job),
            log: pick!(self, job.log).copied().unwrap_or(plain.log),
            alerts: self.alerts(job),
            scope: pick!(self, job.scope).copied().unwrap_or(plain.scope),
            nodes: pick!(self, job.nodes).map(|nodes| nodes.0.clone()).unwrap_or_default(),
            params: params.flat_map(|params| params.0.clone()).collect(),
            zone: plain.zone,
        }
    }

    fn overlap(&self, job: &SharedKeys) -> Overlap {
        match pick!(self, job.overlap) {
            None | Some(OverlapMode::Skip) => Overlap::Skip,
            Some(OverlapMode::Replace) => Overlap::Replace,
            Some(OverlapMode::Queue) => Overlap::Queue {
                max_queued: pick!(self, job.max_queued)
                    .map_or(Overlap::DEFAULT_MAX_QUEUED, |most| most.0),
            },
            Some(OverlapMode::Allow) => Overlap::Allow {
                max_instances: pick!(self, job.max_instances)
                    .map_or(Overlap::DEFAULT_MAX_INSTANCES, |most| most.0),
            },
        }
    }

    fn stopping(&self, job: &SharedKeys) -> Stopping {
        let plain = Stopping::default();
        Stopping {
            timeout: pick!(self, job.timeout).and_then(|limit| limit.0),
            signal: pick!(self, job.stop_signal).copied().unwrap_or(plain.signal),
            kill_after: pick!(self, job.kill_after).copied().unwrap_or(plain.kill_after),
        }
    }

    fn retry(&self, job: &SharedKeys) -> Retry {
        let plain = Retry::default();
        let delay = pick!(self, job.retry_delay).copied().unwrap_or(plain.delay);
        Retry {
            retries: pick!(self, job.retries).map_or(plain.retries, |count| count.0),
            delay,
            backoff: pick!(self, job.retry_backoff).copied().unwrap_or(plain.backoff),
            on: pick!(self, job.retry_on).cloned().unwrap_or(plain.on),
            max_delay: pick!(self, job.retry_max_delay)
                .copied()
                .unwrap_or(plain.max_delay.max(delay)),
        }
    }

    fn catch_up(&self, job: &SharedKeys) -> CatchUp {
        let window = pick!(self, job.catch_up_window).map(|window| window.0);
        match pick!(self, job.catch_up) {
            None | Some(CatchUpMode::None) => CatchUp::None,
            Some(CatchUpMode::Latest) => CatchUp::Latest { window },
            Some(CatchUpMode::All) => {
                CatchUp::All { window: window.unwrap_or(CatchUp::DEFAULT_WINDOW_FOR_ALL) }
            }
        }
    }

    fn launch(&self, job: &SharedKeys) -> Launch {
        let tables = self.layers(job).rev().filter_map(|keys| keys.secrets.get());
        let secrets: BTreeMap<_, _> = tables
            .flat_map(|table| &table.0)
            .map(|(name, file)| (name.clone(), file.0.clone()))
            .collect();
        Launch {
            dir: pick!(self, job.dir).unwrap_or(&self.dir).clone(),
            shell: pick!(self, job.shell).and_then(|shell| shell.0.clone()),
            stdin: pick!(self, job.stdin).filter(|text| !text.is_empty()).cloned(),
            env: with_env_of(job, &self.env),
            env_file: pick!(self, job.env_file).map(|file| file.0.clone()),
            secrets: secrets.into_iter().collect(),
            user: pick!(self, job.user).map(|user| user.0.clone()),
            pass_env: pick!(self, job.pass_env)
                .into_iter()
                .flatten()
                .map(|it| it.0.clone())
                .collect(),
            nice: pick!(self, job.nice).map(|nice| nice.0),
            memory_limit: pick!(self, job.memory_limit).map(|limit| limit.0),
            cpu_limit: pick!(self, job.cpu_limit).map(|limit| limit.0),
        }
    }

    fn alerts(&self, job: &SharedKeys) -> Option<Box<Alerts>> {
        let hook =
            |line: Option<&Option<CommandLine>>| Some(Hook::new(line?.as_ref()?.as_command()));
        let url = |url: Option<&Option<Url>>| Some(url?.as_ref()?.0.clone());
        let alerts = Alerts {
            on_failure: hook(pick!(self, job.on_failure)),
            on_success: hook(pick!(self, job.on_success)),
            on_recovery: hook(pick!(self, job.on_recovery)),
            webhook: url(pick!(self, job.webhook)),
            webhook_format: pick!(self, job.webhook_format).copied().unwrap_or_default(),
            ping: url(pick!(self, job.ping)),
            mail_to: pick!(self, job.mail_to)
                .map(|addresses| addresses.0.clone())
                .unwrap_or_default(),
            mail_from: pick!(self, job.mail_from).and_then(|it| Some(it.as_ref()?.0.clone())),
            mail_on: pick!(self, job.mail_on).copied().unwrap_or_default(),
            alert_after: pick!(self, job.alert_after).and_then(|count| NonZeroU32::new(count.0)),
            expect_success_every: pick!(self, job.expect_success_every).and_then(|limit| limit.0),
        };
        (alerts != Alerts::default()).then(|| Box::new(alerts))
    }
}

fn with_env_of(keys: &SharedKeys, below: &Env) -> Env {
    below.with(keys.env.get().map(|variables| variables.0.clone()).unwrap_or_default())
}
