//! What each signal means to `once`. Most are passed on to the command.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use crate::daemon::system_events::SystemEvents;
use crate::process::SignalRequest;
use crate::sys;

/// What the scheduler must do about a signal or a step of the clock.
pub enum SignalAction {
    /// Start no further attempt.
    Shutdown,
    Forward(SignalRequest),
    RereadClock,
}

/// The last signal that asked `once` to end.
///
/// The signal handler itself stores it. Ctrl-C reaches the command and us together, so the
/// scheduler could otherwise see the command's death before the signal, and retry it.
#[derive(Clone, Default)]
pub struct Interruption(Arc<AtomicUsize>);

impl Interruption {
    /// The status of a process that this signal killed; `None` if none has come.
    pub fn status(&self) -> Option<u8> {
        let signal = self.0.load(Ordering::SeqCst);
        (signal != 0).then_some(128 + signal as u8)
    }
}

pub struct SignalListener {
    events: SystemEvents,
    interruption: Interruption,
}

impl SignalListener {
    pub fn new() -> io::Result<Self> {
        let mut signals = vec![SIGTERM, SIGINT, SIGQUIT, SIGHUP];
        // Under `nohup`, a hang-up must not reach the command.
        signals.retain(|&signal| signal != SIGHUP || !sys::signals::is_ignored(signal));
        let others = [SIGUSR1, SIGUSR2];
        let events = SystemEvents::listen(&[&signals[..], &others].concat())?;
        let interruption = Interruption::default();
        for signal in signals {
            let last = Arc::clone(&interruption.0);
            signal_hook::flag::register_usize(signal, last, signal as usize)?;
        }
        Ok(Self { events, interruption })
    }

    pub fn interruption(&self) -> Interruption {
        self.interruption.clone()
    }

    /// Starts the thread that calls `act`, first for the signals that have come since `new`.
    pub fn start(mut self, act: impl Fn(SignalAction) + Send + 'static) -> io::Result<()> {
        let listen_for_ever = move || {
            loop {
                self.events.wait();
                if self.events.take_clock_step() {
                    act(SignalAction::RereadClock);
                }
                self.events.take_signals().for_each(|info| interpret(&info, &act));
            }
        };
        std::thread::Builder::new().name("watcher".into()).spawn(listen_for_ever).map(drop)
    }
}

fn interpret(info: &libc::siginfo_t, act: impl Fn(SignalAction)) {
    match info.si_signo {
        signal @ (SIGUSR1 | SIGUSR2) => {
            act(SignalAction::Forward(SignalRequest::SignalLeader(signal)))
        }
        signal => {
            // Whether the running attempt ends is up to the command.
            act(SignalAction::Shutdown);
            if !sys::signals::is_from_keyboard(info) {
                act(SignalAction::Forward(SignalRequest::SignalTree(signal)));
            }
        }
    }
}
