//! Waiting for signals and for steps of the wall clock, in one `poll`.

use std::io;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::sys::clock_steps::ClockSteps;
use crate::sys::descriptors;

pub struct SystemEvents {
    signals: SignalDelivery<UnixStream, WithRawSiginfo>,
    clock_steps: ClockSteps,
}

impl SystemEvents {
    /// Installs handlers for `signals`. One that comes before [`Self::wait`] is kept until then.
    pub fn listen(signals: &[i32]) -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let signals = SignalDelivery::with_pipe(read, write, WithRawSiginfo, signals)?;
        Ok(Self { signals, clock_steps: ClockSteps::watch() })
    }

    pub fn listen_also(&self, signals: &[i32]) -> io::Result<()> {
        signals.iter().try_for_each(|&signal| self.signals.handle().add_signal(signal))
    }

    /// Blocks until there may be an event to take.
    pub fn wait(&self) {
        let mut watched = vec![PollFd::new(self.signals.get_read(), PollFlags::IN)];
        let timeout = match &self.clock_steps {
            ClockSteps::Announced(timer) => {
                watched.push(PollFd::new(timer, PollFlags::IN));
                None
            }
            ClockSteps::Polled { .. } => Some(ClockSteps::POLL_INTERVAL),
        };
        descriptors::poll(&mut watched, timeout);
    }

    pub fn take_clock_step(&mut self) -> bool {
        self.clock_steps.take()
    }

    pub fn take_signals(&mut self) -> impl Iterator<Item = libc::siginfo_t> + use<> {
        self.signals.pending()
    }
}
