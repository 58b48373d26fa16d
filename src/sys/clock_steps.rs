//! Noticing wall-clock steps and resume from suspend.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant, SystemTime};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

/// A smaller difference between the clocks is slewing, or the time between the two readings.
const SMALLEST_STEP: Duration = Duration::from_millis(50);

pub enum ClockSteps {
    /// A timer that never expires, and becomes readable whenever the wall clock jumps.
    Announced(OwnedFd),
    /// Where that timer is refused, as by older gVisor: both clocks at the last look.
    Polled { wall: SystemTime, elapsed: Instant },
}

impl ClockSteps {
    pub const POLL_INTERVAL: Duration = Duration::from_secs(1);

    pub fn watch() -> Self {
        step_timer().map_or_else(|_| Self::polled(), Self::Announced)
    }

    fn polled() -> Self {
        Self::Polled { wall: SystemTime::now(), elapsed: Instant::now() }
    }

    /// Whether the clock jumped since the last call.
    pub fn take(&mut self) -> bool {
        match self {
            Self::Announced(timer) => {
                rustix::io::read(timer, &mut [0; 8]) == Err(rustix::io::Errno::CANCELED)
            }
            Self::Polled { wall, elapsed } => {
                let difference = SystemTime::now().duration_since(*wall + elapsed.elapsed());
                *self = Self::polled();
                difference.unwrap_or_else(|behind| behind.duration()) > SMALLEST_STEP
            }
        }
    }
}

fn step_timer() -> rustix::io::Result<OwnedFd> {
    let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
    let timer = timerfd_create(TimerfdClockId::Realtime, flags)?;
    let never = Itimerspec {
        it_interval: Timespec::default(),
        it_value: Timespec { tv_sec: i64::MAX, tv_nsec: 0 },
    };
    let on_step = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
    timerfd_settime(&timer, on_step, &never).map(|_| timer)
}
