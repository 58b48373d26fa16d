//! Wiring: threads, signals and processes around the scheduler.
//!
//! The main thread runs the scheduler. Everything else reaches it through the [`Inbox`].

mod alerts;
mod attempt;
mod endings;
mod event_loop;
mod hooks;
mod listen;
pub mod once;
mod registration;
mod reload;
mod service;
mod sinks;
mod state;
mod system_events;
mod watch;
mod watcher;
mod workers;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use self::attempt::JobRunner;
use self::event_loop::EventLoop;
use self::hooks::Hooks;
use self::registration::{AlreadyRunning, Duplicate};
use self::reload::Reloader;
use self::service::DaemonService;
use self::sinks::Sinks;
use self::state::State;
pub use self::state::StateChoice;
use self::watch::{FileWatch, Watches, ZoneWatch};
use crate::cluster::{Cluster, ClusterConfig, ClusterError};
use crate::control::Service;
use crate::event::EventKind;
use crate::jobfile::{self, LoadError, Source};
use crate::schedule::Zone;
use crate::scheduler::{Inbox, Options, Sizing, Verdict};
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

fn cannot(doing: &'static str) -> impl FnOnce(io::Error) -> StartError {
    move |source| StartError::System { doing, source }
}

/// Schedules a job file until it is told to end, or has nothing left to do.
pub fn run(config: Config) -> Result<Verdict, StartError> {
    sys::init::split_if_pid_1().map_err(cannot("start under PID 1"))?;
    let events = watcher::listen_early().map_err(cannot("listen for signals"))?;
    sys::signals::reset_inherited();
    sys::signals::survive_file_size_limit();
    sys::descriptors::keep_inherited_from_children();

    // Before the file is read, so that no change falls in between.
    let watch = config.watch.then(|| FileWatch::new(std::slice::from_ref(&config.source.path)));
    let watch = watch.transpose().map_err(cannot("watch the job file"))?;
    let loaded = jobfile::load(&config.source, chrono::Utc::now())?;
    let (warnings, jobs) = (loaded.warnings(), Arc::clone(&loaded.jobs));
    drop(loaded);
    sys::memory::release_unused();
    sys::memory::forget_peak();

    let (inbox, receiver) = Inbox::new();
    let duplicate = match (&config.cluster, &config.state) {
        (Some(_), _) => Duplicate::Allow,
        (None, StateChoice::Named(_)) => Duplicate::Note,
        (None, _) => Duplicate::Refuse,
    };
    let (_registration, note) =
        registration::register(&config.source.path, &config.state, duplicate)?;
    note.into_iter().for_each(|message| inbox.report(EventKind::Note { message }));
    let file = StoredFile { jobs: Arc::clone(&jobs), is_cluster: config.cluster.is_some() };
    let (mut state, past) = State::open(&config.state, &config.source.path, &file, &inbox)?;
    let store = state.store().cloned();
    let zones = ZoneWatch::new().inspect_err(|error| {
        let reason = format!("{error}; a change of time zone needs a reload");
        inbox.report(EventKind::Degraded { part: "watch", reason });
    });
    let watches = Watches { files: watch, zones: zones.ok() };
    let reloader = Arc::new(Reloader::new(
        config.source,
        Arc::clone(&jobs),
        inbox.clone(),
        store.clone(),
        watches,
    ));
    reloader.follow_changes().map_err(cannot("watch for changes"))?;
    let console = Arc::new(Console::new(config.style, Zone::for_display(), &inbox.reporter()));
    watcher::start(events, inbox.clone(), Arc::clone(&reloader), Arc::clone(&console))
        .map_err(cannot("listen for signals"))?;
    let listener = config.listen.map(|it| listen::bind(it, state.folder(), &inbox)).transpose()?;
    let link = listener.as_ref().and_then(Listener::link);
    let hooks = Arc::new(Hooks::default());
    let alerts =
        alerts::start(&jobs, store.as_ref(), config.cluster.as_ref(), hooks, inbox.reporter());
    let cluster = config.cluster.map(|it| Cluster::join(it, &jobs, &inbox, &alerts)).transpose()?;
    drop(file);
    let service: Arc<dyn Service> = Arc::new(DaemonService {
        inbox: inbox.clone(),
        reloader,
        store: store.clone(),
        cluster: cluster.clone(),
        endings: Arc::clone(&state.endings),
        alerts: alerts.clone(),
        link,
    });
    let web = listener.map(|it| listen::serve(it, Arc::clone(&service))).transpose()?;
    state.serve(service);
    let runner = JobRunner::new(Arc::clone(&console), store, cluster.clone());
    let mut sinks = Sinks { console, state, alerts, web, cluster };

    let options = Options {
        sizing: config.sizing,
        grace: config.grace,
        jitter_seed: sys::host_name(),
        has_store: sinks.state.store().is_some(),
        stay: config.watch || config.listen.is_some(),
        cluster: sinks.cluster.is_some(),
    };
    warnings.into_iter().for_each(|message| inbox.report(EventKind::Note { message }));
    let mut event_loop = EventLoop::new(jobs, past, options, receiver, runner)
        .map_err(cannot("start the workers"))?;
    let verdict = event_loop.run(&mut sinks);
    let verdict = if sinks.tidy_up(&mut event_loop) { verdict } else { Verdict::Unsaved };
    sinks.cluster.and_then(|it| it.take_join_error()).map_or(Ok(verdict), |it| Err(it.into()))
}
