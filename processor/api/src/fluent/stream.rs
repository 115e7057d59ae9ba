//! The steps of a stream. Nothing is declared until the last step, which connects each earlier one to those after it.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Builder, Sink, Table, Work};
use crate::encoding::json;
use crate::{Context, Input, Result};

/// A stream before its `key_by`.
pub struct Ungrouped;
/// A stream whose items have a key, and so can have state.
pub struct Grouped;
/// The results of windows. To group them again, write them to a topic and read that in another job.
pub struct Closed;

/// What a later step asks of the stream's input.
#[derive(Default)]
pub(super) struct Needs {
    pub event_time: bool,
    /// Maps an event time to the watermark at which its record becomes late.
    pub late_at: Option<Box<dyn Fn(i64) -> i64 + Send>>,
}

type Connect<T> = Box<dyn FnOnce(&mut Builder, Sink<T>, Needs) -> Result<()>>;

/// A stream of items of type `T`. `S` determines which steps may follow.
#[must_use = "a stream does nothing until it ends in `emit` or `emit_to`"]
pub struct Stream<'b, 'a, T, S> {
    pub(super) builder: &'b mut Builder<'a>,
    pub(super) connect: Connect<T>,
    pub(super) stage: PhantomData<S>,
}

impl<'b, 'a, T: 'static, S> Stream<'b, 'a, T, S> {
    fn then<U: 'static, Next>(
        self,
        step: impl Fn(T, &mut Context, &Sink<U>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<'b, 'a, U, Next> {
        let Self { builder, connect, .. } = self;
        let connect: Connect<U> = Box::new(move |builder, rest, needs| {
            connect(builder, Arc::new(move |item, context| step(item, context, &rest)), needs)
        });
        Stream { builder, connect, stage: PhantomData }
    }

    /// Keeps the items that `keep` is true for.
    pub fn filter(self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.flat_map(move |item| keep(&item).then_some(item))
    }

    /// Transforms each item.
    pub fn map<U: 'static>(self, change: impl Fn(T) -> U + Send + Sync + 'static) -> Stream<'b, 'a, U, S> {
        self.then(move |item, context, rest| rest(change(item), context))
    }

    /// Transforms each item, with access to its key.
    pub fn map_with_key<U: 'static>(
        self,
        change: impl Fn(&str, T) -> U + Send + Sync + 'static,
    ) -> Stream<'b, 'a, U, S> {
        self.then(move |item, context, rest| rest(change(context.key(), item), context))
    }

    /// Turns each item into any number of items.
    pub fn flat_map<I: IntoIterator<Item: 'static>>(
        self,
        expand: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> Stream<'b, 'a, I::Item, S> {
        self.then(move |item, context, rest| expand(item).into_iter().try_for_each(|item| rest(item, context)))
    }
}

impl<T: Serialize + 'static, S> Stream<'_, '_, T, S> {
    /// Writes each item to the job's output, under its key, or under its record's key if it has none.
    pub fn emit(self) -> Result<()> {
        (self.connect)(self.builder, Arc::new(|item, context| context.emit(&item)), Needs::default())
    }

    /// Like `emit`, but writes to a side output.
    pub fn emit_to(self, side_output: &str) -> Result<()> {
        let output = self.builder.setup.side_output(side_output);
        (self.connect)(self.builder, Arc::new(move |item, context| output.emit(context, &item)), Needs::default())
    }
}

impl<'b, 'a, T: 'static> Stream<'b, 'a, T, Ungrouped> {
    pub(super) fn of(builder: &'b mut Builder<'a>, mut input: Input<T>) -> Self {
        let connect: Connect<T> = Box::new(move |builder, rest, needs| {
            if needs.event_time && input.description.watermark_delay_ms.is_none() {
                return Err(format!("input `{}` has windows, and no `event_time`", input.description.name).into());
            }
            if let Some(late_at) = needs.late_at {
                input = input.windowed(late_at);
            }
            builder.setup.input(input.unkeyed().map(move |item| {
                let rest = rest.clone();
                Work(Box::new(move |context| rest(item, context)))
            }));
            Ok(())
        });
        Self { builder, connect, stage: PhantomData }
    }
}

impl<'b, 'a, T: Serialize + DeserializeOwned + 'static> Stream<'b, 'a, T, Ungrouped> {
    /// Sends each item to the task that owns its key.
    pub fn key_by<K: ToString>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Stream<'b, 'a, T, Grouped> {
        self.regroup(move |item, context| context.forward(&key(&item).to_string(), &item))
    }

    /// Like `key_by`, but uses the key of the item's record.
    pub fn key_by_record(self) -> Stream<'b, 'a, T, Grouped> {
        self.regroup(|item, context| {
            context.forward(str::from_utf8(context.record_key().ok_or("the record has no key")?)?, &item)
        })
    }

    fn regroup(
        self,
        forward: impl Fn(T, &mut Context) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<'b, 'a, T, Grouped> {
        let Self { builder, connect, .. } = self;
        let connect: Connect<T> = Box::new(move |builder, rest, needs| {
            let receive = move |item: &[u8], context: &mut Context| rest(json::read(item)?, context);
            builder.handlers.receivers.push((builder.setup.inputs.len(), Box::new(receive)));
            connect(builder, Arc::new(forward), needs)
        });
        Stream { builder, connect, stage: PhantomData }
    }
}

impl<'b, 'a, T: 'static> Stream<'b, 'a, T, Grouped> {
    /// Adds each item to its key's total, which is kept in the state `name`, and emits the new total downstream.
    pub fn aggregate<A: Default + Serialize + DeserializeOwned + 'static>(
        self,
        name: &str,
        add: impl Fn(&mut A, T) + Send + Sync + 'static,
    ) -> Stream<'b, 'a, A, Grouped> {
        let totals = self.builder.setup.value(name, None);
        self.then(move |item, context, rest| {
            let mut total = totals.get(context)?.unwrap_or_default();
            add(&mut total, item);
            totals.set(context, &total)?;
            rest(total, context)
        })
    }

    /// Pairs each item with the row that the table has for its key at that moment, if it has one.
    pub fn left_join<R: Serialize + DeserializeOwned + 'static>(
        self,
        &Table(rows): &Table<R>,
    ) -> Stream<'b, 'a, (T, Option<R>), Grouped> {
        self.then(move |item, context, rest| rest((item, rows.get(context)?), context))
    }

    /// Like `left_join`, but drops the items that have no row.
    pub fn join<R: Serialize + DeserializeOwned + 'static>(self, table: &Table<R>) -> Stream<'b, 'a, (T, R), Grouped> {
        self.left_join(table).flat_map(|(item, row)| Some((item, row?)))
    }
}
