//! Filters, maps, aggregates, windows and joins, put together into a [`Processor`].
//!
//! ```
//! use logmill_processor::fluent::{Builder, Fluent, Topology};
//! use logmill_processor::{Harness, Input, Result};
//!
//! struct Words;
//!
//! impl Topology for Words {
//!     fn build(builder: &mut Builder) -> Result<()> {
//!         builder
//!             .stream(Input::<String>::json("lines"))
//!             .flat_map(|line| line.split(' ').map(str::to_owned).collect::<Vec<_>>())
//!             .key_by(|word| word.clone())
//!             .aggregate("count", |count: &mut u64, _| *count += 1)
//!             .emit()
//!     }
//! }
//!
//! logmill_processor::export!(Fluent<Words>);
//!
//! let mut harness = Harness::<Fluent<Words>>::new(&[])?;
//! harness.feed("lines", None, &"to be or not to be")?;
//! assert_eq!(harness.take_output::<u64>()?, [1, 1, 1, 1, 2, 2]);
//! # Result::<()>::Ok(())
//! ```

mod stream;
mod windows;

use std::fmt::Display;
use std::marker::PhantomData;
use std::str::FromStr;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::stream::{Closed, Grouped, Stream, Ungrouped};
pub use self::windows::{Window, Windowed};
use crate::{Context, Input, Processor, Result, Setup, Timer, Value};

/// The downstream steps of a stream, as one function.
type Sink<T> = Arc<dyn Fn(T, &mut Context) -> Result<()> + Send + Sync>;

/// Receives the items that a stream's `key_by` has forwarded.
type Receiver = Box<dyn Fn(&[u8], &mut Context) -> Result<()> + Send>;

/// A decoded record, bound to the steps that will process it.
#[doc(hidden)]
pub struct Work(Box<Action>);

type Action = dyn FnOnce(&mut Context) -> Result<()>;

/// Defines what a [`Fluent`] processor does.
pub trait Topology: 'static {
    /// Declares the tables and the streams. Each stream ends in [`Stream::emit`] or [`Stream::emit_to`].
    fn build(builder: &mut Builder) -> Result<()>;
}

#[derive(Default)]
struct Handlers {
    /// Each receiver with the index of its stream's input.
    receivers: Vec<(usize, Receiver)>,
    timers: Vec<Sink<i64>>,
}

/// Collects the tables and streams that [`Topology::build`] declares.
pub struct Builder<'a> {
    setup: &'a mut Setup<Work>,
    handlers: Handlers,
}

/// The latest value of each key of a topic, to [join](Stream::join) with.
pub struct Table<R>(Value<R>);

impl<'a> Builder<'a> {
    /// Reads a setting, as [`Setup::config`] does.
    pub fn config<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>> {
        self.setup.config(name)
    }

    /// Reads a topic as a table, in which `None` deletes its key. A new job loads it before it reads any stream.
    pub fn table<R: Serialize + DeserializeOwned + 'static>(&mut self, input: Input<Option<R>>) -> Table<R> {
        let rows = self.setup.value(&input.description.name, None);
        self.setup.input(input.table().map(move |row| {
            Work(Box::new(move |context| {
                if row.is_none() {
                    rows.clear(context);
                }
                row.map_or(Ok(()), |row| rows.set(context, &row))
            }))
        }));
        Table(rows)
    }

    /// Reads a topic as a stream.
    pub fn stream<T: 'static>(&mut self, input: Input<T>) -> Stream<'_, 'a, T, Ungrouped> {
        Stream::of(self, input)
    }
}

/// The processor that a [`Topology`] describes.
pub struct Fluent<T> {
    handlers: Handlers,
    topology: PhantomData<fn() -> T>,
}

impl<T: Topology> Processor for Fluent<T> {
    type Input = Work;

    fn open(setup: &mut Setup<Work>) -> Result<Self> {
        let mut builder = Builder { setup, handlers: Handlers::default() };
        T::build(&mut builder)?;
        Ok(Self { handlers: builder.handlers, topology: PhantomData })
    }

    fn process(&mut self, Work(work): Work, context: &mut Context) -> Result<()> {
        work(context)
    }

    fn on_timer(&mut self, timer: Timer, context: &mut Context) -> Result<()> {
        let (Timer::EventTime(time) | Timer::ProcessingTime(time)) = timer;
        self.handlers.timers.iter().try_for_each(|handler| handler(time.0, context))
    }

    fn on_forwarded(&mut self, json: &[u8], context: &mut Context) -> Result<()> {
        let found = self.handlers.receivers.iter().find(|(input, _)| *input == context.event.input as usize);
        found.ok_or("its stream no longer has a `key_by`")?.1(json, context)
    }
}
