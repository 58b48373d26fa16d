//! The thread that turns signals, clock steps and changes to the job file into inputs.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use super::reload::Reloader;
use super::system_events::SystemEvents;
use super::watch::FileWatch;
use crate::event::EventKind;
use crate::scheduler::{Inbox, Input};
use crate::sinks::console::Console;

/// A save can take several steps, so the file must be left alone this long before it is read.
const DEBOUNCE: Duration = Duration::from_millis(100);

/// `timeout` and other wrappers send one signal twice: to their child, and then to its group.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(40);

pub fn start(
    inbox: Inbox,
    reloader: Arc<Reloader>,
    console: Arc<Console>,
    watch: Option<FileWatch>,
) -> io::Result<()> {
    // `USR1` means nothing to us, but log rotators send it, and by default it would be fatal.
    let events = SystemEvents::listen(&[SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2])?;
    let mut watcher = Watcher { events, inbox, reloader, console, watch, reload_at: None };
    let watch_for_ever = move || {
        loop {
            watcher.wait_and_act();
        }
    };
    std::thread::Builder::new().name("watcher".into()).spawn(watch_for_ever).map(drop)
}

struct Watcher {
    events: SystemEvents,
    inbox: Inbox,
    reloader: Arc<Reloader>,
    console: Arc<Console>,
    watch: Option<FileWatch>,
    /// When to read a file that has changed.
    reload_at: Option<Instant>,
}

impl Watcher {
    fn wait_and_act(&mut self) {
        let timeout = self.reload_at.map(|it| it.saturating_duration_since(Instant::now()));
        self.events.wait(self.watch.as_ref().map(AsFd::as_fd), timeout);
        if self.events.take_clock_step() {
            self.inbox.input(Input::ClockChanged);
        }
        let mut signals: VecDeque<i32> =
            self.events.take_signals().map(|info| info.si_signo).collect();
        while let Some(signal) = signals.pop_front() {
            match signal {
                SIGTERM | SIGINT | SIGQUIT => {
                    // The "shutting down" line is held back for this moment. A repeat that comes
                    // before the line is shown cannot be a person's reply to it, so it is dropped.
                    Arc::clone(&self.console).held_during(|| {
                        self.escalate_shutdown(signal);
                        std::thread::sleep(DUPLICATE_WINDOW);
                        signals.extend(self.events.take_signals().map(|info| info.si_signo));
                    });
                    signals.retain(|&other| other != signal);
                }
                SIGHUP | SIGUSR2 => self.reloader.reload_soon(),
                _ => {}
            }
        }
        self.follow_file();
    }

    /// Each signal takes the next step: SHUTDOWN, STOP, then `KILL`. `QUIT` skips the first.
    fn escalate_shutdown(&self, signal: i32) {
        // In TIDYING the scheduler hears nothing, and only a slow reader can hold up the end.
        self.console.hurry();
        self.inbox.input(if signal == SIGQUIT { Input::Stop } else { Input::Escalate });
    }

    fn follow_file(&mut self) {
        let Some(watch) = &mut self.watch else { return };
        if watch.take_changes() {
            self.reload_at = Some(Instant::now() + DEBOUNCE);
            // So that further steps of the save are seen. What fails here is tried again below.
            let _ = watch.follow_path();
        } else if self.reload_at.take_if(|it| *it <= Instant::now()).is_some() {
            // A folder may have been made between the last look at its parent and the watch on it.
            if let Err(error) = watch.follow_path() {
                self.inbox.report(EventKind::Degraded { part: "watch", reason: error.to_string() });
            }
            self.reloader.reload_soon();
        }
    }
}
