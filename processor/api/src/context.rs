//! What a processor can see and do during one call.

use std::cell::{Cell, OnceCell};
use std::fmt::Display;
use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use crate::encoding::{json, message_pack};
use crate::interface::{END_OF_TIME, Event, Host, NO_TIME};
use crate::{Result, Timestamp};

/// A timer for one key. Setting the same timer twice makes it fire once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    /// Fires once the job's watermark has passed this time, and so after every on-time record with that event time.
    EventTime(Timestamp),
    /// Fires once the wall clock has reached this time.
    ProcessingTime(Timestamp),
}

/// The severity of a line in the node's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

/// An additional output topic of a processor.
pub struct SideOutput<T>(u32, PhantomData<fn(T)>);

impl<T> SideOutput<T> {
    pub(crate) fn new(output: u32) -> Self {
        Self(output, PhantomData)
    }

    /// Writes a raw record to this side output. A record without a value is a tombstone.
    pub fn emit_bytes(&self, context: &mut Context, key: Option<&[u8]>, value: Option<&[u8]>) {
        context.host.emit(self.0, key, value);
    }
}

impl<T: Serialize> SideOutput<T> {
    /// Writes JSON to this side output, with the same key as [`Context::emit`] would use.
    pub fn emit(&self, context: &mut Context, value: &T) -> Result<()> {
        context.emit_to(self.0, context.output_key(), value)
    }

    /// Like `emit`, but writes MessagePack.
    pub fn emit_message_pack(&self, context: &mut Context, value: &T) -> Result<()> {
        context.emit_message_pack_to(self.0, value)
    }
}

/// The context passed to each call of a [`Processor`](crate::Processor).
pub struct Context<'a> {
    pub(crate) host: &'a mut dyn Host,
    pub(crate) event: Event<'a>,
    pub(crate) scratch: &'a mut Vec<u8>,
    /// Holds the event's key, if the input made it from the record's value.
    pub(crate) made_key: &'a OnceCell<String>,
    /// Set when a key that is not UTF-8 has been asked for as text.
    pub(crate) misread_key: &'a Cell<bool>,
}

impl<'a> Context<'a> {
    /// The key whose state this call works on. It is empty if there is none.
    ///
    /// If the key is not UTF-8, the call fails when it returns, and its record is rejected. [`Context::key_bytes`]
    /// reads any key.
    pub fn key(&self) -> &'a str {
        str::from_utf8(self.key_bytes()).inspect_err(|_| self.misread_key.set(true)).unwrap_or_default()
    }

    /// As [`Context::key`], for keys that need not be text.
    pub fn key_bytes(&self) -> &'a [u8] {
        self.event.key.unwrap_or_default()
    }

    /// The key that the record has in its topic.
    pub fn record_key(&self) -> Option<&'a [u8]> {
        self.event.record_key
    }

    /// The record's value as its topic has it, without a copy. It is `None` for a null value, and in a timer.
    pub fn value(&self) -> Option<&'a [u8]> {
        self.event.value
    }

    /// Reads [`Context::value`] as JSON, into a type that may borrow from it. A null value is read as `null`.
    ///
    /// Declare a string field as a `Cow<str>` with `#[serde(borrow)]`. A `&str` cannot hold a string that has escapes.
    pub fn json<T: Deserialize<'a>>(&self) -> Result<T> {
        json::read(self.value().unwrap_or(b"null"))
    }

    /// The record's partition and offset.
    pub fn position(&self) -> (u32, u64) {
        (self.event.partition, self.event.offset)
    }

    /// The value of the record's last header of this name.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.event.headers().filter(|(own, _)| *own == name).last()?.1
    }

    /// The timestamp that the record has in its topic.
    pub fn record_timestamp(&self) -> Timestamp {
        Timestamp(self.event.timestamp)
    }

    /// The record's event time, if its input declares one.
    pub fn event_time(&self) -> Option<Timestamp> {
        (self.event.time != NO_TIME).then_some(Timestamp(self.event.time))
    }

    /// The job's watermark, if this task has received one since it last started.
    pub fn watermark(&self) -> Option<Timestamp> {
        (self.event.watermark != NO_TIME).then_some(Timestamp(self.event.watermark))
    }

    /// Whether `job finish` is firing the last timers. A timer that is set now does not fire.
    pub fn is_finishing(&self) -> bool {
        self.event.watermark == END_OF_TIME
    }

    /// The node's clock, as it was when the batch began.
    pub fn now(&self) -> Timestamp {
        Timestamp(self.event.now)
    }

    /// Returns random bits, which are unfit for secrets. If a record is reprocessed, only one run's draw is committed.
    pub fn random(&mut self) -> u64 {
        self.host.random()
    }

    fn output_key(&self) -> Option<&'a [u8]> {
        self.event.key.or(self.event.record_key)
    }

    fn emit_to(&mut self, output: u32, key: Option<&[u8]>, value: &impl Serialize) -> Result<()> {
        json::write(self.scratch, value)?;
        self.host.emit(output, key, Some(self.scratch));
        Ok(())
    }

    fn emit_message_pack_to(&mut self, output: u32, value: &impl Serialize) -> Result<()> {
        message_pack::write_record(self.scratch, value)?;
        self.host.emit(output, self.output_key(), Some(self.scratch));
        Ok(())
    }

    /// Writes JSON to the job's output, under this call's key, or under the record's key if the call has none.
    pub fn emit(&mut self, value: &impl Serialize) -> Result<()> {
        self.emit_to(0, self.output_key(), value)
    }

    /// Writes JSON to the job's output, under another key.
    pub fn emit_with_key(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        self.emit_to(0, Some(key.as_bytes()), value)
    }

    /// Like [`Context::emit`], but writes MessagePack. A struct is written as a map from the names of its fields.
    pub fn emit_message_pack(&mut self, value: &impl Serialize) -> Result<()> {
        self.emit_message_pack_to(0, value)
    }

    /// Writes a raw record to the job's output. A record without a value is a tombstone.
    pub fn emit_bytes(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.host.emit(0, key, value);
    }

    /// Sends JSON to [`Processor::on_forwarded`](crate::Processor::on_forwarded) under `key`, so that one record can
    /// reach several keys. Only a record of an [unkeyed](crate::Input::unkeyed) input may.
    pub fn forward(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        json::write(self.scratch, value)?;
        self.host.forward(key.as_bytes(), self.scratch);
        Ok(())
    }

    fn change_timer(&mut self, timer: Timer, is_set: bool) {
        let (Timer::EventTime(time) | Timer::ProcessingTime(time)) = timer;
        self.host.timer(matches!(timer, Timer::ProcessingTime(_)), time.0, is_set);
    }

    /// Sets a timer for this key. One that is already due fires at the end of the batch.
    pub fn set_timer(&mut self, timer: Timer) {
        self.change_timer(timer, true);
    }

    /// Cancels a timer. Does nothing if this key has no such timer.
    pub fn cancel_timer(&mut self, timer: Timer) {
        self.change_timer(timer, false);
    }

    /// Writes a line to the node's log. Logging is not rolled back, so a line can appear twice.
    pub fn log(&mut self, level: Level, text: impl Display) {
        self.host.log(level as u32, &text.to_string());
    }

    /// Adds to one of the job's metrics. Metrics are committed with the output, so they are exact.
    pub fn count(&mut self, metric: &str, by: i64) {
        self.host.count(metric, by);
    }
}
