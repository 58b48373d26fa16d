//! What a job's attempts have cost.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::job::Ending;

/// What is left of the earlier attempts' weight after each new one.
const FADING: f64 = 0.9;
/// A run that loses its CPU this often was competing for one.
const CROWDED: Duration = Duration::from_millis(20);

/// Sums over a job's finished attempts, in seconds, with older attempts fading out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// How many attempts were measured.
    pub attempts: u64,
    /// Their faded count, which turns a sum into a mean.
    pub weight: f64,
    pub cpu: f64,
    /// How long they kept a worker.
    pub wall: f64,
    /// `wall` less the time spent waiting for a CPU.
    pub unhindered: f64,
}

impl Usage {
    pub fn mean_duration(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.wall / self.weight).ok()
    }

    /// Adds an attempt that would have had `fair_time` seconds of CPU in an even split among runs.
    pub(super) fn add(&mut self, ending: &Ending, fair_time: f64) {
        let (cpu, wall) = (ending.cpu.as_secs_f64(), ending.duration.as_secs_f64());
        // Beside a hundred sleepers the even split is tiny too, but nobody has to wait for a CPU.
        let was_crowded =
            ending.preemptions as f64 * CROWDED.as_secs_f64() >= cpu && ending.preemptions > 1;
        let unhindered = if was_crowded { fair_time.max(cpu).min(wall) } else { wall };
        *self = Self {
            attempts: self.attempts + 1,
            weight: self.weight * FADING + 1.0,
            cpu: self.cpu * FADING + cpu,
            wall: self.wall * FADING + wall,
            unhindered: self.unhindered * FADING + unhindered,
        };
    }
}
