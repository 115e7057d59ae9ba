//! One operator in one task, with its state, its timers and its backlog.

use logmill_runtime::State;
use logmill_types::time::{BEGINNING, Millis};
use logmill_types::{Error, Result};

use super::backlog::Backlog;
use super::operators::{Context, Operator, Output, WAITING};
use super::store::{Space, Store, Timers};
use crate::plan::graph::Keying;

pub(super) struct Stage {
    operator: Box<dyn Operator>,
    store: Store,
    pub backlog: Backlog,
    pub timers: Timers,
    /// With `state_ttl`, if that applies here.
    forgetting: Option<(Timers, Millis)>,
    /// For an operator that remembers deleted keys.
    deletions: Option<Timers>,
    /// No row before this is still to come. For an operator that follows the clock, it is the clock's time.
    pub watermark: Millis,
}

impl Stage {
    pub fn open(
        id: usize,
        operator: Box<dyn Operator>,
        keying: Keying,
        ttl: Option<Millis>,
        state: &State,
    ) -> Result<Self> {
        Ok(Self {
            deletions: operator.remembers_deletions().then(|| Timers::open(id, Space::Deletions, state)).transpose()?,
            operator,
            store: Store::open(id, Space::Groups, keying, state)?,
            backlog: Backlog::open(id, state)?,
            timers: Timers::open(id, Space::EventTimers, state)?,
            forgetting: ttl
                .map(|ttl| Timers::open(id, Space::TtlTimers, state).map(|timers| (timers, ttl)))
                .transpose()?,
            watermark: BEGINNING,
        })
    }

    pub fn held_bytes(&self) -> usize {
        let forgetting = self.forgetting.as_ref().map_or(0, |(timers, _)| timers.store.held_bytes());
        let deletions = self.deletions.as_ref().map_or(0, |timers| timers.store.held_bytes());
        self.operator.held_bytes() + self.store.held_bytes() + self.timers.store.held_bytes() + forgetting + deletions
    }

    /// Whether rows or timers wait for room in a step.
    pub fn is_behind(&self) -> bool {
        !self.backlog.is_empty() || self.timers.is_due(self.watermark)
    }

    fn set_timers(&mut self, out: &mut Output, state: &State) -> Result<()> {
        if let Some(deletions) = &mut self.deletions {
            out.deletions.drain(..).try_for_each(|(time, key)| deletions.set(time, &key, state))?;
        }
        out.timers.drain(..).try_for_each(|(time, key)| self.timers.set(time, &key, state))
    }

    /// Does one piece of its backlog, or else of its due timers.
    pub fn advance(&mut self, state: &State) -> Result<Output> {
        let mut out = Output::default();
        self.store.begin_piece();
        if !self.backlog.is_empty() {
            let mut cx = Context { store: &mut self.store, state, out: &mut out, watermark: self.watermark };
            self.backlog.advance(|work| self.operator.take(work, &mut cx))?;
            return self.set_timers(&mut out, state).map(|()| out);
        }
        while !out.is_full(self.store.effort())
            && let Some(key) = self.timers.take_due(self.watermark, state)?
        {
            out.effort += key.len() + 8;
            self.operator.fire(&mut self.store.group(&key, state)?.0, self.watermark, &mut out)?;
            self.set_timers(&mut out, state)?;
        }
        Ok(out)
    }

    pub fn flush(&mut self) -> Output {
        let mut out = Output::default();
        self.operator.flush(&mut out);
        out
    }

    /// When, by the clock, a key may next have been untouched for `state_ttl`.
    pub fn next_forgetting(&self) -> Option<Millis> {
        self.forgetting.as_ref()?.0.next()
    }

    /// Looks at one key that may have been untouched for `state_ttl`, and forgets it if so.
    pub fn forget_one(&mut self, now: Millis, state: &State) -> Result<()> {
        let Some((timers, ttl)) = &mut self.forgetting else { return Ok(()) };
        let Some(key) = timers.take_due(now, state)? else { return Ok(()) };
        let (mut group, _) = self.store.group(&key, state)?;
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
        let mut cx = Context { store: &mut self.store, state, out: &mut Output::default(), watermark: self.watermark };
        self.operator.forget_deleted(&key, before, &mut cx)
    }

    pub fn cached_bytes(&self) -> usize {
        let timers = self.forgetting.iter().map(|(timers, _)| timers).chain(&self.deletions).chain([&self.timers]);
        self.store.cached_bytes() + timers.map(|timers| timers.store.cached_bytes()).sum::<usize>()
    }

    /// Call it after [`Stage::save`].
    pub fn clear_cache(&mut self) {
        let timers =
            self.forgetting.iter_mut().map(|(timers, _)| timers).chain(&mut self.deletions).chain([&mut self.timers]);
        timers.map(|timers| &mut timers.store).chain([&mut self.store]).for_each(|store| store.trim(0));
    }

    pub fn save(&mut self, now: Millis, cache_bytes: usize, state: &mut State) -> Result<()> {
        if self.operator.held_bytes() > 0 {
            return Err(Error::internal("an operator holds rows that its step would not store"));
        }
        self.backlog.save(state);
        let new_keys = self.store.save(self.forgetting.as_ref().map(|_| now), state);
        self.store.trim(cache_bytes * 3 / 4);
        if let Some((timers, ttl)) = &mut self.forgetting {
            new_keys.iter().try_for_each(|key| timers.set(now + *ttl, key, state))?;
        }
        for timers in
            self.forgetting.iter_mut().map(|(timers, _)| timers).chain(&mut self.deletions).chain([&mut self.timers])
        {
            timers.store.save(None, state);
            timers.store.trim(cache_bytes / 4);
        }
        Ok(())
    }
}
