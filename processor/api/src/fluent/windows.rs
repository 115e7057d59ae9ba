//! Event-time windows, which follow the same rules as SQL's.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::stream::Needs;
use super::{Builder, Closed, Grouped, Sink, Stream};
use crate::time::millis;
use crate::{Context, Result, Timer, Timestamp};

/// How a key's items are grouped in time.
#[derive(Clone, Copy, Debug)]
pub struct Window(WindowKind);

#[derive(Clone, Copy, Debug)]
enum WindowKind {
    Hopping(Hopping),
    Session { gap: i64 },
}

#[derive(Clone, Copy, Debug)]
struct Hopping {
    slide: i64,
    size: i64,
    grace: i64,
}

impl Window {
    /// Tumbling windows of a fixed size, which do not overlap.
    pub fn tumble(size: Duration) -> Self {
        Self::hop(size, size)
    }

    /// Windows that start every `slide`, and may overlap.
    pub fn hop(slide: Duration, size: Duration) -> Self {
        Self(WindowKind::Hopping(Hopping { slide: millis(slide), size: millis(size), grace: 0 }))
    }

    /// Windows that end once a key has had no item for `gap`.
    pub fn session(gap: Duration) -> Self {
        Self(WindowKind::Session { gap: millis(gap) })
    }

    /// Lets a tumbling or hopping window accept items for this long after its end. Its result is then written again.
    pub fn grace(mut self, grace: Duration) -> Self {
        if let WindowKind::Hopping(hopping) = &mut self.0 {
            hopping.grace = millis(grace);
        }
        self
    }
}

/// The result of one key's window.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Windowed<A> {
    pub key: String,
    pub window_start: Timestamp,
    pub window_end: Timestamp,
    pub value: A,
}

fn windowed<A>(context: &Context, start: i64, end: i64, value: A) -> Windowed<A> {
    Windowed { key: context.key().to_owned(), window_start: Timestamp(start), window_end: Timestamp(end), value }
}

fn time_of(context: &Context) -> Result<i64> {
    Ok(context.event_time().ok_or("the item has no event time")?.0)
}

/// Returns a timer that fires when the watermark reaches `time`.
fn on_reaching(time: i64) -> Timer {
    Timer::EventTime(Timestamp(time.saturating_sub(1)))
}

impl<'b, 'a, T: Clone + Serialize + DeserializeOwned + 'static> Stream<'b, 'a, T, Grouped> {
    /// Adds each item to its windows' totals, kept in the state `name`, and emits each total when its window ends.
    pub fn window<A: Default + Serialize + DeserializeOwned + 'static>(
        self,
        name: &str,
        Window(shape): Window,
        add: impl Fn(&mut A, T) + Send + Sync + 'static,
    ) -> Stream<'b, 'a, Windowed<A>, Closed> {
        let (Self { builder, connect, .. }, name) = (self, name.to_owned());
        let connect = move |builder: &mut Builder, rest, _| {
            let (take, late_at) = match shape {
                WindowKind::Hopping(hopping) if (1..=hopping.size).contains(&hopping.slide) => {
                    (hopping.build(builder, &name, add, rest), Some(hopping.late_at()))
                }
                WindowKind::Session { gap: gap @ 1.. } => (sessions(builder, &name, gap, add, rest), None),
                _ => return Err(format!("window `{name}` is empty, or slides further than its size").into()),
            };
            connect(builder, take, Needs { event_time: true, late_at })
        };
        Stream { builder, connect: Box::new(connect), stage: PhantomData }
    }
}

impl Hopping {
    /// The start times of the windows that contain `time`, latest first.
    fn starts(self, time: i64) -> impl Iterator<Item = i64> {
        let latest = time.saturating_sub(time.rem_euclid(self.slide));
        std::iter::successors(Some(latest), move |start| start.checked_sub(self.slide))
            .take_while(move |start| start.saturating_add(self.size) > time)
    }

    fn late_at(self) -> Box<dyn Fn(i64) -> i64 + Send> {
        Box::new(move |time| {
            self.starts(time).last().unwrap_or(time).saturating_add(self.size).saturating_add(self.grace)
        })
    }

    fn build<T: Clone, A: Default + Serialize + DeserializeOwned + 'static>(
        self,
        builder: &mut Builder,
        name: &str,
        add: impl Fn(&mut A, T) + Send + Sync + 'static,
        rest: Sink<Windowed<A>>,
    ) -> Sink<T> {
        // The totals by window start, each with whether it has changed since it was last emitted.
        let totals = builder.setup.map::<i64, (A, bool)>(name, None);
        builder.handlers.timers.push(Arc::new(move |time, context| {
            let end = time.saturating_add(1);
            let start = end.saturating_sub(self.size);
            if let Some((total, true)) = totals.get(context, &start)? {
                let passed = (total, false);
                totals.insert(context, &start, &passed)?;
                rest(windowed(context, start, end, passed.0), context)?;
            }
            totals.remove(context, &start.saturating_sub(self.grace))
        }));
        Arc::new(move |item, context| {
            for start in self.starts(time_of(context)?) {
                let (mut total, is_pending) = totals.get(context, &start)?.unwrap_or_default();
                add(&mut total, item.clone());
                totals.insert(context, &start, &(total, true))?;
                if !is_pending {
                    let end = start.saturating_add(self.size);
                    context.set_timer(on_reaching(end));
                    context.set_timer(on_reaching(end.saturating_add(self.grace)));
                }
            }
            Ok(())
        })
    }
}

/// Builds session windows. A session stores its items, so no totals need merging when an item joins two sessions.
fn sessions<T: Serialize + DeserializeOwned + 'static, A: Default + 'static>(
    builder: &mut Builder,
    name: &str,
    gap: i64,
    add: impl Fn(&mut A, T) + Send + Sync + 'static,
    rest: Sink<Windowed<A>>,
) -> Sink<T> {
    let spans = builder.setup.value::<Vec<(i64, i64)>>(name, None);
    let held = builder.setup.list::<(i64, T)>(&format!("{name}_items"), None);
    builder.handlers.timers.push(Arc::new(move |time, context| {
        let mut open = spans.get(context)?.unwrap_or_default();
        let Some((start, end)) = open.extract_if(.., |(_, end)| *end == time).next() else { return Ok(()) };
        let is_inside = |(time, _): &(i64, T)| (start..end).contains(time);
        let (mut items, mut total) = (held.items(context)?, A::default());
        items.retain(is_inside);
        items.sort_by_key(|(time, _)| *time);
        items.into_iter().for_each(|(_, item)| add(&mut total, item));
        held.retain(context, |item| !is_inside(item))?;
        if open.is_empty() {
            spans.clear(context)
        } else {
            spans.set(context, &open)?
        }
        rest(windowed(context, start, end, total), context)
    }));
    Arc::new(move |item, context| {
        let (time, mut open) = (time_of(context)?, spans.get(context)?.unwrap_or_default());
        let own = (time, time.saturating_add(gap));
        let touching = open.extract_if(.., |(start, end)| *start <= own.1 && own.0 <= *end);
        let merged = touching.fold(own, |one, other| (one.0.min(other.0), one.1.max(other.1)));
        open.push(merged);
        spans.set(context, &open)?;
        // The timers of merged sessions stay set, but find nothing to close when they fire.
        context.set_timer(Timer::EventTime(Timestamp(merged.1)));
        held.push(context, &(time, item))
    })
}
