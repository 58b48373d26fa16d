//! The thread that turns signals and clock steps into inputs.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use taskpool::RunState;

use super::reload::Reloader;
use super::system_events::SystemEvents;
use crate::scheduler::{Inbox, Input, Message, Successor};
use crate::sinks::console::Console;

pub const ENDING_SIGNALS: [i32; 3] = [SIGTERM, SIGINT, SIGQUIT];

/// `timeout` and other wrappers send one signal twice: to their child, and then to its group.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(40);

/// The signals that must not end the daemon, however early they come. `USR1` means nothing to
/// us, but log rotators send it. A reload that is asked for during start-up follows it.
pub fn listen_early(defers_ending: bool) -> io::Result<SystemEvents> {
    let events = SystemEvents::listen(&[SIGHUP, SIGUSR1, SIGUSR2])?;
    if defers_ending {
        events.listen_also(&ENDING_SIGNALS)?;
    }
    Ok(events)
}

pub fn start(
    events: SystemEvents,
    inbox: Inbox,
    reloader: Arc<Reloader>,
    console: Arc<Console>,
    detach_on_int: bool,
) -> io::Result<()> {
    // Until now these may have ended the process at once, even one that waits for a pipe.
    events.listen_also(&ENDING_SIGNALS)?;
    let mut watcher = Watcher { events, inbox, reloader, console, detach_on_int };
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
    detach_on_int: bool,
}

impl Watcher {
    fn wait_and_act(&mut self) {
        self.events.wait();
        if self.events.take_clock_step() {
            self.inbox.input(Input::ClockChanged);
        }
        let mut signals: VecDeque<i32> =
            self.events.take_signals().map(|info| info.si_signo).collect();
        while let Some(signal) = signals.pop_front() {
            match signal {
                SIGINT if self.detach_on_int && self.detach() => {}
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
    }

    /// Returns `false` if a shutdown has begun, which then goes on.
    fn detach(&self) -> bool {
        self.inbox.ask(|it| Message::Detach(Successor::NewProcess, it)) == Some(RunState::Running)
    }

    /// Each signal takes the next step: SHUTDOWN, STOP, then `KILL`. `QUIT` skips the first.
    fn escalate_shutdown(&self, signal: i32) {
        // In TIDYING the scheduler hears nothing, and only a slow reader can hold up the end.
        self.console.hurry();
        self.inbox.input(if signal == SIGQUIT { Input::Stop } else { Input::Escalate });
    }
}
