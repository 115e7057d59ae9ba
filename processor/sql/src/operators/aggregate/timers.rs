//! Writes windows when the watermark reaches their end, and forgets them after their grace period.
//!
//! Groups are stored in order of their window's end, so the groups are their own timers. Two cursors walk them.

use bytes::Bytes;
use logmill_engine::Stop;
use logmill_runtime::{State, StepBuilder, Timers};
use logmill_types::Result;
use logmill_types::time::{END, Millis};

use super::groups::{Group, Groups};
use super::keys::{self, Keys, Space};
use super::results::ResultWriter;
use crate::plan::{Emit, JobOptions};

/// How many entries are handled between two looks at the step's size.
const PAGE: usize = 512;

/// A walk through one space of keys.
struct Cursor {
    keys: Keys,
    space: Space,
    from: Bytes,
    /// The least window end at or after `from`.
    next_end: Option<Millis>,
}

impl Cursor {
    fn open(keys: Keys, space: Space, from: Bytes, state: &State) -> Result<Self> {
        let first = state.scan(&from, &keys.last(space), 1)?;
        Ok(Self { next_end: first.first().map(|(key, _)| keys::window_end(key)), keys, space, from })
    }

    fn note(&mut self, end: Millis) {
        self.next_end = Some(self.next_end.map_or(end, |next| next.min(end)));
    }

    fn is_due(&self, up_to: Millis) -> bool {
        self.next_end.is_some_and(|end| end <= up_to)
    }

    /// Moves past a page of the entries whose windows end at or before `up_to`, and returns them.
    fn advance(&mut self, up_to: Millis, state: &State) -> Result<Vec<(Bytes, Bytes)>> {
        let mut page = state.scan(&self.from, &self.keys.last(self.space), PAGE + 1)?;
        let due = page.partition_point(|(key, _)| keys::window_end(key) <= up_to).min(PAGE);
        self.next_end = page.get(due).map(|(key, _)| keys::window_end(key));
        page.truncate(due);
        if let Some((last, _)) = page.last() {
            self.from = keys::after(last);
        }
        Ok(page)
    }
}

pub(super) struct WindowTimers {
    options: JobOptions,
    /// Only where a window is written before it is forgotten. The groups before it have been written, and it is stored.
    firing: Option<Cursor>,
    firing_size: Option<usize>,
    expiring: Cursor,
    expiring_distinct: Option<Cursor>,
}

impl WindowTimers {
    pub fn open(keys: Keys, options: JobOptions, has_distinct: bool, state: &State) -> Result<Self> {
        let stored = state.get(&keys.first(Space::Cursor))?;
        let from_start = |space| Cursor::open(keys, space, keys.first(space), state);
        let firing = (options.emit == Emit::Close && options.grace > 0).then(|| {
            Cursor::open(keys, Space::Groups, stored.clone().unwrap_or_else(|| keys.first(Space::Groups)), state)
        });
        Ok(Self {
            options,
            firing: firing.transpose()?,
            firing_size: stored.map(|stored| stored.len()),
            expiring: from_start(Space::Groups)?,
            expiring_distinct: has_distinct.then(|| from_start(Space::Distinct)).transpose()?,
        })
    }

    /// Notes a group that has changed, and says whether its row is to be written at once.
    pub fn note_change(&mut self, state_key: &Bytes) -> bool {
        let (end, mut is_due) = (keys::window_end(state_key), self.options.emit == Emit::Update);
        match &mut self.firing {
            Some(firing) if *state_key < firing.from => is_due = true,
            Some(firing) => firing.note(end),
            None => {}
        }
        self.expiring_distinct.iter_mut().chain([&mut self.expiring]).for_each(|cursor| cursor.note(end));
        is_due
    }

    pub fn run(
        &mut self,
        watermark: Millis,
        groups: &mut Groups,
        results: &ResultWriter,
        step: &mut StepBuilder,
    ) -> Result<Timers, Stop> {
        let expired = if watermark == END { END } else { watermark.saturating_sub(self.options.grace) };
        let writes_on_expiry = self.firing.is_none() && self.options.emit != Emit::Update;
        let more_due = loop {
            let firing = self.firing.as_mut().filter(|cursor| cursor.is_due(watermark));
            let distinct = self.expiring_distinct.as_mut().filter(|cursor| cursor.is_due(expired));
            let is_due = firing.is_some() || distinct.is_some() || self.expiring.is_due(expired);
            if !is_due || step.is_full(0) {
                break is_due;
            }
            if let Some(cursor) = firing {
                let mut page = decode_all(cursor.advance(watermark, &step.state)?)?;
                results.write(&mut page, false, step)?;
                for (key, group) in page.into_iter().filter(|(_, group)| group.withheld) {
                    groups.forget(&key);
                    groups.store(key, group, &mut step.state);
                }
                let old_size = self.firing_size.replace(cursor.from.len());
                step.state.put(cursor.keys.first(Space::Cursor), cursor.from.clone(), old_size);
            } else if let Some(cursor) = distinct {
                cursor.advance(expired, &step.state)?.into_iter().for_each(|(key, _)| step.state.delete(key, 0));
            } else {
                let page = self.expiring.advance(expired, &step.state)?;
                let take = |(key, stored): (Bytes, Bytes)| {
                    step.state.delete(key.clone(), stored.len());
                    Ok((key.clone(), groups.forget(&key).map_or_else(|| Group::decode(&stored), Ok)?))
                };
                let mut page = page.into_iter().map(take).collect::<Result<Vec<_>>>()?;
                if writes_on_expiry {
                    results.write(&mut page, false, step)?;
                }
            }
        };
        let next_output_at = match &self.firing {
            Some(firing) => firing.next_end,
            None => self.expiring.next_end.filter(|_| writes_on_expiry).map(|end| end + self.options.grace),
        };
        Ok(Timers { next_output_at, more_due, ..Timers::default() })
    }
}

fn decode_all(page: Vec<(Bytes, Bytes)>) -> Result<Vec<(Bytes, Group)>> {
    page.into_iter().map(|(key, stored)| Ok((key, Group::decode(&stored)?))).collect()
}
