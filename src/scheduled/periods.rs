//! A table that stores each distinct [`Period`] once, so that a queued task needs four bytes for it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::Period;

/// A counted reference to a row of [`Periods`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct PeriodId(u32);

impl PeriodId {
    /// Needs no row.
    pub(super) const ONCE: Self = Self(u32::MAX);
}

#[derive(PartialEq, Eq, Hash)]
enum PeriodKey {
    FixedRate(Duration),
    FixedDelay(Duration),
    /// The row keeps the calendar alive, so no other can have this address.
    Calendar(usize),
}

impl PeriodKey {
    fn of(period: &Period) -> Option<Self> {
        match period {
            Period::Once => None,
            Period::FixedRate(period) => Some(Self::FixedRate(*period)),
            Period::FixedDelay(delay) => Some(Self::FixedDelay(*delay)),
            Period::Calendar(calendar) => Some(Self::Calendar(Arc::as_ptr(calendar).addr())),
        }
    }
}

struct PeriodRow {
    period: Period,
    users: u32,
}

#[derive(Default)]
pub(super) struct Periods {
    rows: Vec<PeriodRow>,
    vacant: Vec<u32>,
    index: HashMap<PeriodKey, u32>,
}

impl Periods {
    #[inline]
    pub(super) fn acquire(&mut self, period: Period) -> PeriodId {
        let Some(key) = PeriodKey::of(&period) else { return PeriodId::ONCE };
        let id = *self.index.entry(key).or_insert_with(|| {
            let row = PeriodRow { period, users: 0 };
            if let Some(id) = self.vacant.pop() {
                self.rows[id as usize] = row;
                return id;
            }
            self.rows.push(row);
            self.rows.len() as u32 - 1
        });
        self.rows[id as usize].users += 1;
        PeriodId(id)
    }

    #[inline]
    pub(super) fn release(&mut self, id: PeriodId) -> Period {
        if id == PeriodId::ONCE {
            return Period::Once;
        }
        let row = &mut self.rows[id.0 as usize];
        row.users -= 1;
        if row.users > 0 {
            return row.period.clone();
        }
        if let Some(key) = PeriodKey::of(&row.period) {
            self.index.remove(&key);
        }
        self.vacant.push(id.0);
        std::mem::replace(&mut row.period, Period::Once)
    }
}
