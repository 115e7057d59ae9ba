//! How the records of one topic become a processor's input.

use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::encoding::{json, message_pack};
use crate::interface::{InputDescription, NO_TIME, Role};
use crate::time::millis;
use crate::{Result, Timestamp};

pub(crate) enum Key {
    OfRecord,
    None,
    Made(String),
}

pub(crate) struct Decoded<T> {
    pub item: T,
    pub key: Key,
    pub time: i64,
    pub late_at: i64,
}

/// Decodes a record's value. Returning `None` skips the record.
type Decode<T> = Box<dyn Fn(Option<&[u8]>) -> Result<Option<Decoded<T>>> + Send>;

/// A topic that a processor reads. By default its records are grouped by their record keys.
pub struct Input<T> {
    pub(crate) description: InputDescription,
    pub(crate) decode: Decode<T>,
}

impl<T: DeserializeOwned + 'static> Input<T> {
    /// Reads JSON values. A null value is read as `null` if `T` accepts that, as `Option` does, or else skipped.
    pub fn json(name: &str) -> Self {
        Self::new(name, |value| match value {
            Some(value) => json::read(value).map(Some),
            None => Ok(serde_json::from_slice(b"null").ok()),
        })
    }

    /// Reads MessagePack values. A null value is treated as [`Input::json`] treats it.
    pub fn message_pack(name: &str) -> Self {
        Self::new(name, |value| match value {
            Some(value) => message_pack::read_record(value).map(Some),
            None => Ok(serde_json::from_slice(b"null").ok()),
        })
    }
}

impl Input<()> {
    /// Decodes nothing. The processor reads each value in place, with [`Context::value`](crate::Context::value) or
    /// [`Context::json`](crate::Context::json).
    pub fn raw(name: &str) -> Self {
        Self::new(name, |_| Ok(Some(())))
    }
}

impl<T: 'static> Input<T> {
    /// Reads values in any format. `decode` receives `None` for a null value, and returns `None` to skip a record.
    pub fn new(name: &str, decode: impl Fn(Option<&[u8]>) -> Result<Option<T>> + Send + 'static) -> Self {
        let decoded = |item| Decoded { item, key: Key::OfRecord, time: NO_TIME, late_at: NO_TIME };
        Self {
            description: InputDescription { name: name.to_owned(), ..Default::default() },
            decode: Box::new(move |value| Ok(decode(value)?.map(decoded))),
        }
    }

    fn then<U>(self, change: impl Fn(Decoded<T>) -> Decoded<U> + Send + 'static) -> Input<U> {
        let Self { description, decode } = self;
        Input { description, decode: Box::new(move |value| Ok(decode(value)?.map(&change))) }
    }

    /// Groups the records by another key. Each goes to the task that owns its key.
    pub fn key<K: ToString>(self, key: impl Fn(&T) -> K + Send + 'static) -> Self {
        self.then(move |decoded| Decoded { key: Key::Made(key(&decoded.item).to_string()), ..decoded })
    }

    /// Processes each record where it is read. It then has no keyed state, and may [forward](crate::Context::forward).
    pub fn unkeyed(self) -> Self {
        self.then(|decoded| Decoded { key: Key::None, ..decoded })
    }

    /// Gives the records an event time. A partition's watermark trails its greatest event time by `delay`, and a record
    /// whose time is before the watermark is late.
    pub fn event_time(mut self, delay: Duration, time: impl Fn(&T) -> Timestamp + Send + 'static) -> Self {
        self.description.watermark_delay_ms = Some(millis(delay));
        self.then(move |decoded| Decoded { time: time(&decoded.item).0, ..decoded })
    }

    /// Makes a record late only once the watermark reaches `late_at` of its event time.
    pub(crate) fn windowed(mut self, late_at: impl Fn(i64) -> i64 + Send + 'static) -> Self {
        self.description.windowed = true;
        self.then(move |decoded| Decoded { late_at: late_at(decoded.time), ..decoded })
    }

    /// Makes a new job process everything already in this topic before any record of a stream input.
    pub fn table(mut self) -> Self {
        self.description.role = Role::Table;
        self
    }

    /// Like `table`, but every task processes each record and may change broadcast state. Only the task that read the
    /// record keeps its output.
    pub fn broadcast(mut self) -> Self {
        self.description.role = Role::Broadcast;
        self.unkeyed()
    }

    /// Wraps each item, such as in one variant of the processor's input.
    pub fn map<U>(self, wrap: impl Fn(T) -> U + Send + 'static) -> Input<U> {
        self.then(move |Decoded { item, key, time, late_at }| Decoded { item: wrap(item), key, time, late_at })
    }
}
