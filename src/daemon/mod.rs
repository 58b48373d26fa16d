//! Wiring: threads, signals and processes around the scheduler.
//!
//! The main thread runs the scheduler. Everything else reaches it through the [`Inbox`].

mod alerts;
mod attempt;
mod bad_files;
mod endings;
mod event_loop;
mod hooks;
mod in_place_of_cron;
mod limits;
mod listen;
pub mod once;
mod output;
mod registration;
mod reload;
mod restart;
mod service;
mod sinks;
mod state;
mod survivors;
mod system_events;
mod watch;
mod watcher;
mod workers;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use self::attempt::JobRunner;
use self::bad_files::BadFiles;
use self::event_loop::{EventLoop, LoopEnd};
use self::hooks::Hooks;
use self::in_place_of_cron::{CronLock, TakeoverError};
use self::limits::UnenforcedLimits;
use self::output::Destinations;
use self::registration::{AlreadyRunning, Duplicate};
use self::reload::{LoadedJobs, Reloader};
use self::restart::{Restarter, StartMode};
use self::service::DaemonService;
use self::sinks::Sinks;
use self::state::State;
pub use self::state::StateChoice;
use self::watch::{FileWatch, Watches, ZoneWatch};
use crate::cluster::{Cluster, ClusterConfig, ClusterError};
use crate::control::Service;
use crate::event::EventKind;
use crate::jobfile::{self, LoadError, Loader, Source};
use crate::keeper::Keepers;
use crate::process::DelegatedCgroup;
use crate::schedule::Zone;
use crate::scheduler::{Inbox, Options, Sizing, Successor, Verdict};
use crate::sinks::console::{Console, Style};
use crate::store::{StoreError, StoredFile};
use crate::sys;
use crate::web::{ListenAddress, ListenError, Listener, TokenError};

/// What `run` was asked for.
pub struct Config {
    pub source: Source,
    pub sizing: Sizing,
    pub grace: Option<Duration>,
    pub watch: bool,
    pub detach_on_int: bool,
    pub state: StateChoice,
    pub listen: Option<ListenAddress>,
    pub cluster: Option<ClusterConfig>,
    pub style: Style,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    JobFile(#[from] LoadError),
    #[error(transparent)]
    AlreadyRunning(#[from] AlreadyRunning),
    #[error(transparent)]
    Takeover(#[from] TakeoverError),
    #[error(transparent)]
    State(#[from] StoreError),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error("cannot {doing}: {source}")]
    System { doing: &'static str, source: io::Error },
}

pub enum DaemonEnd {
    Verdict(Verdict),
    /// It has left its running jobs to the next daemon.
    Detached,
}

fn cannot(doing: &'static str) -> impl FnOnce(io::Error) -> StartError {
    move |source| StartError::System { doing, source }
}

/// Schedules a job file until it is told to end, or has nothing left to do.
pub fn run(mut config: Config) -> Result<DaemonEnd, StartError> {
    let mode = StartMode::from_environment();
    if mode == StartMode::Check {
        jobfile::load(&config.source, chrono::Utc::now())?;
        config.state.check_version(&config.source.path)?;
        restart::pass_check();
        return Ok(DaemonEnd::Verdict(Verdict::Clean));
    }
    // TERM would end a daemon that was restarting too abruptly, and PID 1 not at all.
    let defers_ending = mode == StartMode::Resume || std::process::id() == 1;
    let events = watcher::listen_early(defers_ending).map_err(cannot("listen for signals"))?;
    sys::signals::reset_inherited();
    sys::children::reap_automatically();
    sys::descriptors::raise_limit();
    sys::signals::survive_file_size_limit();

    let cron = config.source.system.then(CronLock::take).transpose()?;
    config.source.is_after_boot = cron.as_ref().is_some_and(CronLock::is_after_boot);
    let is_watching = config.watch || config.source.system;
    let stay = is_watching || config.listen.is_some();
    // Before the file is read, so that no change falls in between.
    let watch = is_watching.then(|| FileWatch::new(&config.source.path));
    let watch = watch.transpose().map_err(cannot("watch the job file"))?;
    let mut loader = Loader::new(config.source.clone());
    let loaded = reload::load(&mut loader, watch.as_ref())?;
    let jobs = Arc::clone(&loaded.jobs);
    if jobs.len() == 0 && !stay {
        loaded.strict()?;
        return Err(LoadError::NoJobs { path: config.source.name() }.into());
    }
    sys::memory::release_unused();

    let (inbox, receiver) = Inbox::new();
    let duplicate = match (&config.cluster, &config.state) {
        _ if mode == StartMode::Resume => Duplicate::Allow,
        (Some(_), _) => Duplicate::Allow,
        (None, StateChoice::Named(_)) => Duplicate::Note,
        (None, _) => Duplicate::Refuse,
    };
    let (_registration, note) =
        registration::register(&config.source.path, &config.state, duplicate)?;
    note.into_iter().for_each(|message| inbox.report(EventKind::Note { message }));
    let file = StoredFile { jobs: Arc::clone(&jobs), is_cluster: config.cluster.is_some() };
    let (mut state, mut past) = State::open(&config.state, &config.source.path, &file, &inbox)?;
    let cgroup = DelegatedCgroup::claim();
    let unenforced = UnenforcedLimits::new(&cgroup);
    let keepers = Keepers::new(state.folder(), cgroup.ok());
    let store = state.store().cloned();
    let zones = ZoneWatch::new().inspect_err(|error| {
        let reason = format!("{error}; a change of time zone needs a reload");
        inbox.report(EventKind::Degraded { part: "watch", reason });
    });
    let watches = Watches { files: watch, zones: zones.ok() };
    let hooks = Arc::new(Hooks::new(Arc::clone(&keepers)));
    let alerts =
        alerts::start(&jobs, store.as_ref(), config.cluster.as_ref(), hooks, inbox.reporter());
    let reloader = Arc::new(Reloader::new(
        LoadedJobs { jobs: Arc::clone(&jobs), loader },
        BadFiles::new(inbox.clone(), alerts.clone()),
        inbox.clone(),
        store.clone(),
        watches,
        unenforced,
    ));
    // Before a reload can announce something newer.
    reloader.announce(&loaded);
    drop(loaded);
    reloader.follow_changes().map_err(cannot("watch for changes"))?;
    let console = Arc::new(Console::new(config.style, Zone::for_display(), &inbox.reporter()));
    watcher::start(
        events,
        inbox.clone(),
        Arc::clone(&reloader),
        Arc::clone(&console),
        config.detach_on_int,
    )
    .map_err(cannot("listen for signals"))?;
    let restarter = Arc::new(Restarter::new(&config.source).map_err(cannot("listen for signals"))?);
    let listener = config.listen.map(|it| listen::bind(it, state.folder(), &inbox)).transpose()?;
    let link = listener.as_ref().and_then(Listener::link);
    let cluster = config.cluster.map(|it| Cluster::join(it, &jobs, &inbox, &alerts)).transpose()?;
    drop(file);
    let service: Arc<dyn Service> = Arc::new(DaemonService {
        inbox: inbox.clone(),
        reloader,
        restarter: Arc::clone(&restarter),
        store: store.clone(),
        cluster: cluster.clone(),
        endings: Arc::clone(&state.endings),
        alerts: alerts.clone(),
        link,
    });
    let web = listener.map(|it| listen::serve(it, Arc::clone(&service))).transpose()?;
    state.serve(service);
    let destinations = Destinations {
        console: Arc::clone(&console),
        store,
        cluster: cluster.clone(),
        inbox: inbox.clone(),
    };
    let runner = JobRunner {
        keepers: Arc::clone(&keepers),
        destinations: destinations.clone(),
        survivors: Mutex::default(),
    };
    let leftovers = survivors::take_over(&runner, &jobs, &mut past);
    keepers.prestart();
    past.is_continuation = mode == StartMode::Resume;
    let mut sinks = Sinks { console, state, alerts, web, cluster, destinations };

    let options = Options {
        sizing: config.sizing,
        grace: config.grace,
        jitter_seed: sys::host_name(),
        has_store: sinks.state.store().is_some(),
        stay,
        cluster: sinks.cluster.is_some(),
    };
    // As late as possible, so that a start which fails leaves `@reboot` to the next.
    cron.iter().try_for_each(CronLock::claim_boot)?;
    let mut event_loop = EventLoop::new(jobs, past, options, receiver, runner)
        .map_err(cannot("start the workers"))?;
    event_loop.carry_out(&mut sinks);
    leftovers.delete_when_saved(keepers, &sinks.destinations);
    match event_loop.run(&mut sinks) {
        LoopEnd::Done(verdict) => {
            let is_saved = sinks.tidy_up(&mut event_loop);
            let end = DaemonEnd::Verdict(if is_saved { verdict } else { Verdict::Unsaved });
            sinks.cluster.and_then(|it| it.take_join_error()).map_or(Ok(end), |it| Err(it.into()))
        }
        LoopEnd::Detaching(Successor::NewProcess) => {
            sinks.hand_over(&mut event_loop);
            Ok(DaemonEnd::Detached)
        }
        LoopEnd::Detaching(Successor::SameProcess) => {
            let error = restart::replace_process(&restarter, sinks.hand_over(&mut event_loop));
            Err(cannot("run any program after a restart")(error))
        }
    }
}
