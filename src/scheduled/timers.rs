//! The delayed queue's data structure: a slab of work, and a heap for each scale of time.
//!
//! A task costs a 24-byte heap entry and a slot of 8 bytes plus its work. Removing it frees the
//! slot at once and marks the entry dead; dead entries go when they reach the head or outnumber
//! the live ones, which makes removal O(1) amortised.

use std::num::NonZeroU32;
use std::time::{Duration, UNIX_EPOCH};

use super::ScheduledFutureTask;
use super::periods::{PeriodId, Periods};
use crate::clock::{Clock, Deadline};

/// Names a task for as long as it is in the queue that issued the key, and nothing afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskKey {
    slot: u32,
    generation: NonZeroU32,
}

impl TaskKey {
    pub(super) fn to_bits(self) -> u64 {
        u64::from(self.generation.get()) << 32 | u64::from(self.slot)
    }

    pub(super) fn from_bits(bits: u64) -> Option<Self> {
        Some(Self { slot: bits as u32, generation: NonZeroU32::new((bits >> 32) as u32)? })
    }
}

/// Four children share two cache lines, and halve the depth of a binary heap.
const ARITY: usize = 4;
const NO_SLOT: u32 = u32::MAX;
/// The time of a task that is too far off to represent.
const NEVER: u64 = u64::MAX;

#[derive(Clone, Copy)]
enum Scale {
    Wall,
    Elapsed,
}

impl Scale {
    fn encode(deadline: Deadline) -> (Self, u64) {
        let (scale, time) = match deadline {
            Deadline::Wall(at) => (Self::Wall, at.duration_since(UNIX_EPOCH).unwrap_or_default()),
            Deadline::Elapsed(at) => (Self::Elapsed, at),
        };
        (scale, u64::try_from(time.as_nanos()).unwrap_or(NEVER))
    }

    fn decode(self, nanos: u64) -> Deadline {
        match self {
            Self::Wall => Deadline::Wall(UNIX_EPOCH + Duration::from_nanos(nanos)),
            Self::Elapsed => Deadline::Elapsed(Duration::from_nanos(nanos)),
        }
    }

    /// Nanoseconds from now until `time`; negative if it has passed.
    fn until(self, time: u64, clock: &dyn Clock) -> i128 {
        if time == NEVER {
            return i128::MAX;
        }
        let now = match self {
            Self::Wall => Deadline::Wall(clock.wall()),
            Self::Elapsed => Deadline::Elapsed(clock.elapsed()),
        };
        i128::from(time) - i128::from(Self::encode(now).1)
    }

    /// An entry's scale and index in one word.
    fn place(self, index: usize) -> u32 {
        (index as u32) << 1 | self as u32
    }

    fn locate(place: u32) -> (Self, usize) {
        (if place & 1 == 0 { Self::Wall } else { Self::Elapsed }, (place >> 1) as usize)
    }
}

#[derive(Clone, Copy)]
struct HeapEntry {
    time: u64,
    sequence_number: u64,
    /// `NO_SLOT` in a dead entry.
    slot: u32,
    period: PeriodId,
}

impl HeapEntry {
    fn rank(&self) -> u128 {
        u128::from(self.time) << 64 | u128::from(self.sequence_number)
    }
}

struct WorkSlot<T> {
    generation: NonZeroU32,
    /// With work, the place of its entry; without, the next vacant slot.
    link: u32,
    work: Option<T>,
}

/// A min-heap that keeps each slot told of where its entry is.
struct Heap {
    scale: Scale,
    entries: Vec<HeapEntry>,
    dead: usize,
}

impl Heap {
    fn put<T>(&mut self, index: usize, entry: HeapEntry, slots: &mut [WorkSlot<T>]) {
        self.entries[index] = entry;
        if let Some(slot) = slots.get_mut(entry.slot as usize) {
            slot.link = self.scale.place(index);
        }
    }

    /// Returns whether the entry became the head.
    fn push<T>(&mut self, entry: HeapEntry, slots: &mut [WorkSlot<T>]) -> bool {
        let mut index = self.entries.len();
        self.entries.push(entry);
        while index > 0 {
            let parent = (index - 1) / ARITY;
            if self.entries[parent].rank() <= entry.rank() {
                break;
            }
            self.put(index, self.entries[parent], slots);
            index = parent;
        }
        self.put(index, entry, slots);
        index == 0
    }

    fn sift_down<T>(&mut self, mut index: usize, entry: HeapEntry, slots: &mut [WorkSlot<T>]) {
        loop {
            let first = index * ARITY + 1;
            let children = first..self.entries.len().min(first + ARITY);
            match children.min_by_key(|&child| self.entries[child].rank()) {
                Some(child) if self.entries[child].rank() < entry.rank() => {
                    self.put(index, self.entries[child], slots);
                    index = child;
                }
                _ => return self.put(index, entry, slots),
            }
        }
    }

    fn head<T>(&mut self, slots: &mut [WorkSlot<T>]) -> Option<HeapEntry> {
        while self.entries.first()?.slot == NO_SLOT {
            self.dead -= 1;
            let last = self.entries.pop()?;
            if !self.entries.is_empty() {
                self.sift_down(0, last, slots);
            }
        }
        self.entries.first().copied()
    }

    fn mark_dead<T>(&mut self, index: usize, slots: &mut [WorkSlot<T>]) -> HeapEntry {
        let entry = self.entries[index];
        self.entries[index].slot = NO_SLOT;
        self.dead += 1;
        if self.dead * 2 > self.entries.len() {
            self.dead = 0;
            self.entries.retain(|entry| entry.slot != NO_SLOT);
            for index in (0..self.entries.len()).rev() {
                self.sift_down(index, self.entries[index], slots);
            }
        }
        entry
    }
}

/// The task that is next.
pub(super) struct Head {
    pub(super) key: TaskKey,
    /// Zero if it is due.
    pub(super) delay: Duration,
}

pub(super) struct Timers<T> {
    /// Indexed by [`Scale`]. The scales shift against each other, so no one order holds both.
    heaps: [Heap; 2],
    slots: Vec<WorkSlot<T>>,
    first_vacant: u32,
    periods: Periods,
}

impl<T> Timers<T> {
    pub(super) fn new() -> Self {
        let heap = |scale| Heap { scale, entries: Vec::new(), dead: 0 };
        Self {
            heaps: [heap(Scale::Wall), heap(Scale::Elapsed)],
            slots: Vec::new(),
            first_vacant: NO_SLOT,
            periods: Periods::default(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.heaps.iter().map(|heap| heap.entries.len() - heap.dead).sum()
    }

    pub(super) fn has_wall_deadlines(&self) -> bool {
        !self.heaps[Scale::Wall as usize].entries.is_empty()
    }

    pub(super) fn reserve(&mut self, additional: usize) {
        self.slots.reserve_exact((self.len() + additional).saturating_sub(self.slots.len()));
        for heap in &mut self.heaps {
            heap.entries.reserve_exact(additional);
        }
    }

    /// Also returns whether the task is now the first on its scale.
    #[inline]
    pub(super) fn insert(&mut self, task: ScheduledFutureTask<T>) -> (TaskKey, bool) {
        if self.first_vacant == NO_SLOT {
            // Up to half of a heap is dead, and `Scale::place` has 31 bits for the index.
            assert!(self.slots.len() < 1 << 30, "a delayed queue holds at most 2^30 tasks");
            self.first_vacant = self.slots.len() as u32;
            self.slots.push(WorkSlot { generation: NonZeroU32::MIN, link: NO_SLOT, work: None });
        }
        let slot = &mut self.slots[self.first_vacant as usize];
        let key = TaskKey { slot: self.first_vacant, generation: slot.generation };
        self.first_vacant = slot.link;
        slot.work = Some(task.work);

        let (scale, time) = Scale::encode(task.time);
        let period = self.periods.acquire(task.period);
        let entry =
            HeapEntry { time, sequence_number: task.sequence_number, slot: key.slot, period };
        (key, self.heaps[scale as usize].push(entry, &mut self.slots))
    }

    fn locate(&self, key: TaskKey) -> Option<(Scale, usize)> {
        let slot = self.slots.get(key.slot as usize)?;
        (slot.generation == key.generation && slot.work.is_some()).then(|| Scale::locate(slot.link))
    }

    pub(super) fn time_of(&self, key: TaskKey) -> Option<Deadline> {
        let (scale, index) = self.locate(key)?;
        Some(scale.decode(self.heaps[scale as usize].entries[index].time))
    }

    #[inline]
    pub(super) fn remove(&mut self, key: TaskKey) -> Option<ScheduledFutureTask<T>> {
        let (scale, index) = self.locate(key)?;
        let slot = &mut self.slots[key.slot as usize];
        let work = slot.work.take()?;
        // A slot whose generations are used up is never used again, so no stale key can match.
        if let Some(generation) = slot.generation.checked_add(1) {
            slot.generation = generation;
            slot.link = std::mem::replace(&mut self.first_vacant, key.slot);
        }
        let entry = self.heaps[scale as usize].mark_dead(index, &mut self.slots);
        let period = self.periods.release(entry.period);
        Some(ScheduledFutureTask::new(
            scale.decode(entry.time),
            period,
            entry.sequence_number,
            work,
        ))
    }

    pub(super) fn head(&mut self, clock: &dyn Clock) -> Option<Head> {
        let heads = self.heaps.iter_mut().filter_map(|heap| {
            let entry = heap.head(&mut self.slots)?;
            Some((heap.scale.until(entry.time, clock), entry.sequence_number, entry.slot))
        });
        let (nanos, _, slot) = heads.min()?;
        let delay = u64::try_from(nanos.max(0)).map_or(Duration::MAX, Duration::from_nanos);
        Some(Head { key: self.key_of(slot), delay })
    }

    fn key_of(&self, slot: u32) -> TaskKey {
        TaskKey { slot, generation: self.slots[slot as usize].generation }
    }

    /// Removes the tasks that `select` picks, given whether each is periodic and whether it is
    /// due. Returns them in the order in which they would have run.
    pub(super) fn extract(
        &mut self,
        clock: &dyn Clock,
        select: impl Fn(bool, bool) -> bool,
    ) -> Vec<ScheduledFutureTask<T>> {
        let mut picked = Vec::new();
        for heap in &self.heaps {
            let origin = heap.scale.until(0, clock);
            for entry in heap.entries.iter().filter(|entry| entry.slot != NO_SLOT) {
                let until = origin + i128::from(entry.time);
                if select(entry.period != PeriodId::ONCE, until <= 0) {
                    picked.push((until, entry.sequence_number, entry.slot));
                }
            }
        }
        picked.sort_unstable();
        picked.into_iter().filter_map(|(.., slot)| self.remove(self.key_of(slot))).collect()
    }
}
