//! One operator in one task, with its state, its timers and its backlog.

use logmill_runtime::State;
use logmill_runtime::store::{Store, TimerQueue};
use logmill_types::time::{BEGINNING, END, Millis};
use logmill_types::{Error, Result};

use super::backlog::Backlog;
use super::operators::{Context, Operator, Output, WAITING};
use super::rows::Columns;
use super::schedule::{Due, Schedule};
use super::space::{self, Space};
use crate::plan::{Op, Plan};

pub(super) struct Stage {
    operator: Box<dyn Operator>,
    store: Store,
    pub backlog: Backlog,
    timers: TimerQueue,
    /// For an operator whose store has windows.
    schedule: Option<Schedule>,
    /// With `state_ttl`, if that applies here.
    forgetting: Option<(TimerQueue, Millis)>,
    /// For an operator that remembers deleted keys.
    deletions: Option<TimerQueue>,
    /// No row before this is still to come. For an operator that follows the clock, it is the clock's time.
    pub watermark: Millis,
}

impl Stage {
    pub fn open(
        plan: &Plan,
        id: usize,
        operator: Box<dyn Operator>,
        ttl: Option<Millis>,
        state: &State,
    ) -> Result<Self> {
        let (name, mut store) = (plan.name(id), Store::open(space::layout(plan, id), state)?);
        let timers = |space: Space| TimerQueue::open(&space.prefix(name), state);
        let closing = if let Op::Aggregate { closing, .. } = plan.nodes[id].op { closing } else { None };
        let schedule = closing.map(|closing| Schedule::open(name, closing, plan.options.grace, &mut store, state));
        Ok(Self {
            schedule: schedule.transpose()?,
            deletions: operator.remembers_deletions().then(|| timers(Space::Deletions)).transpose()?,
            backlog: Backlog::open(name, state)?,
            timers: timers(Space::EventTimers)?,
            forgetting: ttl.map(|ttl| timers(Space::TtlTimers).map(|timers| (timers, ttl))).transpose()?,
            watermark: BEGINNING,
            operator,
            store,
        })
    }

    fn timer_stores(&self) -> impl Iterator<Item = &Store> {
        let forgetting = self.forgetting.iter().map(|(timers, _)| timers);
        forgetting.chain(&self.deletions).chain([&self.timers]).map(|timers| &timers.store)
    }

    fn timer_stores_mut(&mut self) -> impl Iterator<Item = &mut Store> {
        let forgetting = self.forgetting.iter_mut().map(|(timers, _)| timers);
        forgetting.chain(&mut self.deletions).chain([&mut self.timers]).map(|timers| &mut timers.store)
    }

    pub fn held_bytes(&self) -> usize {
        self.operator.held_bytes() + self.store.held_bytes() + self.timer_stores().map(Store::held_bytes).sum::<usize>()
    }

    fn due_window(&self) -> Option<Due> {
        self.schedule.as_ref()?.due(&self.store, self.watermark)
    }

    /// Whether rows, timers or windows wait for room in a step.
    pub fn is_behind(&self) -> bool {
        !self.backlog.is_empty() || self.timers.is_due(self.watermark) || self.due_window().is_some()
    }

    /// The least watermark at which it may write rows, short of the end of the input.
    pub fn next_output(&self) -> Option<Millis> {
        match &self.schedule {
            Some(schedule) => schedule.next_output(&self.store),
            None => self.timers.next().filter(|next| *next != END),
        }
    }

    fn set_timers(&mut self, out: &mut Output, state: &State) -> Result<()> {
        if let Some(deletions) = &mut self.deletions {
            out.deletions.drain(..).try_for_each(|(time, key)| deletions.set(time, &key, state))?;
        }
        out.timers.drain(..).try_for_each(|(time, key)| self.timers.set(time, &key, state))
    }

    fn context<'a>(
        &'a mut self,
        state: &'a State,
        out: &'a mut Output,
    ) -> (&'a mut dyn Operator, &'a mut Backlog, Context<'a>) {
        let written_until = self.schedule.as_ref().map_or(Millis::MIN, |schedule| schedule.written_until);
        let cx = Context { store: &mut self.store, state, out, watermark: self.watermark, written_until };
        (&mut *self.operator, &mut self.backlog, cx)
    }

    /// Gives the operator a scan's rows as they are, and returns whether it has taken them.
    pub fn take_columns(&mut self, columns: &Columns) -> bool {
        self.operator.take_columns(columns)
    }

    /// Does one piece of its backlog, or else of its due timers or windows.
    pub fn advance(&mut self, state: &State) -> Result<Output> {
        let mut out = Output::default();
        self.store.begin_piece();
        if !self.backlog.is_empty() {
            let (operator, backlog, mut cx) = self.context(state, &mut out);
            backlog.advance(|work| operator.take(work, &mut cx))?;
            return self.set_timers(&mut out, state).map(|()| out);
        }
        if self.due_window().is_some() {
            return self.walk_windows(state, &mut out).map(|()| out);
        }
        while !out.is_full(self.store.effort())
            && let Some(key) = self.timers.take_due(self.watermark, state)?
        {
            out.effort += key.len() + 8;
            self.operator.fire(&mut self.store.group_of(&key, state)?, self.watermark, &mut out)?;
            self.set_timers(&mut out, state)?;
        }
        Ok(out)
    }

    fn walk_windows(&mut self, state: &State, out: &mut Output) -> Result<()> {
        self.flush_into(state, out)?;
        while let Some(due) = self.due_window().filter(|_| !out.is_full(self.store.effort()))
            && let Some(schedule) = &mut self.schedule
        {
            let (Due::Sweep(end) | Due::Close(end)) = due;
            schedule.written_until = schedule.written_until.max(end);
            while !out.is_full(self.store.effort()) {
                let Some(mut group) = self.store.next_in_window(end, matches!(due, Due::Close(_)), state)? else {
                    schedule.finish(due, &mut self.store, state)?;
                    break;
                };
                out.effort += 16;
                self.operator.fire(&mut group, self.watermark, out)?;
            }
        }
        self.flush_into(state, out)
    }

    fn flush_into(&mut self, state: &State, out: &mut Output) -> Result<()> {
        let (operator, _, mut cx) = self.context(state, out);
        operator.flush(&mut cx)
    }

    pub fn flush(&mut self, state: &State) -> Result<Output> {
        let mut out = Output::default();
        self.flush_into(state, &mut out).map(|()| out)
    }

    /// When, by the clock, a key may next have been untouched for `state_ttl`.
    pub fn next_forgetting(&self) -> Option<Millis> {
        self.forgetting.as_ref()?.0.next()
    }

    /// Looks at one key that may have been untouched for `state_ttl`, and forgets it if so.
    pub fn forget_one(&mut self, now: Millis, state: &State) -> Result<()> {
        let Some((timers, ttl)) = &mut self.forgetting else { return Ok(()) };
        let Some(key) = timers.take_due(now, state)? else { return Ok(()) };
        let mut group = self.store.group_of(&key, state)?;
        let Some(waits) = group.first(&[])?.map(|(first, _)| first.first() == Some(&WAITING)) else { return Ok(()) };
        match group.touched().filter(|_| !waits).unwrap_or(now) + *ttl {
            due if due > now => timers.set(due, &key, state),
            _ => group.clear(usize::MAX).map(drop),
        }
    }

    pub fn oldest_deletion(&self) -> Option<Millis> {
        self.deletions.as_ref()?.next()
    }

    /// Looks at one key whose deletion was stored before `before`, and forgets it unless it has changed since.
    pub fn forget_one_deleted(&mut self, before: Millis, state: &State) -> Result<()> {
        let Some(deletions) = &mut self.deletions else { return Ok(()) };
        let Some(key) = deletions.take_due(before - 1, state)? else { return Ok(()) };
        let mut out = Output::default();
        let (operator, _, mut cx) = self.context(state, &mut out);
        operator.forget_deleted(&key, before, &mut cx)
    }

    pub fn cached_bytes(&self) -> usize {
        self.timer_stores().chain([&self.store]).map(Store::cached_bytes).sum()
    }

    /// Call it after [`Stage::save`].
    pub fn trim(&mut self, cache_bytes: usize) {
        self.timer_stores_mut().for_each(|store| store.trim(cache_bytes / 4));
        let of_timers = self.timer_stores().map(Store::cached_bytes).sum();
        self.store.trim(cache_bytes.saturating_sub(of_timers));
    }

    pub fn save(&mut self, now: Millis, state: &mut State) -> Result<()> {
        if self.operator.held_bytes() > 0 {
            return Err(Error::internal("an operator holds rows that its step would not store"));
        }
        self.backlog.save(state);
        self.schedule.iter_mut().for_each(|schedule| schedule.save(&self.store, state));
        let new_keys = self.store.save(self.forgetting.as_ref().map(|_| now), state);
        if let Some((timers, ttl)) = &mut self.forgetting {
            new_keys.iter().try_for_each(|key| timers.set(now + *ttl, key, state))?;
        }
        self.timer_stores_mut().for_each(|store| _ = store.save(None, state));
        Ok(())
    }
}
