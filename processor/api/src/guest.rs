//! Turns a host's events into calls of a processor.

use std::cell::{Cell, OnceCell};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::input::{Decoded, Key};
use crate::interface::{Description, Event, Host, Kind, NO_TIME};
use crate::{Context, Input, Processor, Result, Setup, Timer, Timestamp};

/// A type-erased processor.
pub trait Guest: Send {
    /// Takes events until the host has no more.
    fn run(&mut self, host: &mut dyn Host);
}

pub struct Running<P: Processor> {
    open: Option<(P, Vec<Input<P::Input>>)>,
    /// The current event, and the value that is being read or written.
    buffers: [Vec<u8>; 2],
}

impl<P: Processor> Default for Running<P> {
    fn default() -> Self {
        Self { open: None, buffers: Default::default() }
    }
}

/// Calls `take` for each event. The context is made once for an event, since moving it is slow in Wasm.
#[inline]
fn each_event(host: &mut dyn Host, buffers: &mut [Vec<u8>; 2], mut take: impl FnMut(&mut Context) -> Result<()>) {
    let [bytes, scratch] = buffers;
    while host.next(bytes) {
        let (made_key, misread_key) = (&OnceCell::new(), Cell::new(false));
        let Some(event) = Event::decode(&mut &bytes[..]) else {
            host.fail("the host sent an event of an unknown form");
            continue;
        };
        let mut context = Context { host, event, scratch, made_key, misread_key: &misread_key };
        match take(&mut context) {
            Err(error) => context.host.fail(&error.to_string()),
            Ok(()) if context.misread_key.get() => context.host.fail("its key is not UTF-8: read it with `key_bytes`"),
            Ok(()) => {}
        }
    }
}

impl<P: Processor> Guest for Running<P> {
    fn run(&mut self, host: &mut dyn Host) {
        let Self { open, buffers } = self;
        each_event(host, buffers, |context| {
            if context.event.kind == Kind::Open {
                *open = Some(open_processor(context.host, context.event.value.unwrap_or_default())?);
                return Ok(());
            }
            let (processor, inputs) = open.as_mut().ok_or("the processor has not been opened")?;
            dispatch(processor, inputs, context)
        });
    }
}

fn open_processor<P: Processor>(host: &mut dyn Host, config: &[u8]) -> Result<(P, Vec<Input<P::Input>>)> {
    let mut setup =
        Setup { config: serde_json::from_slice(config)?, inputs: Vec::new(), description: Description::default() };
    let processor = P::open(&mut setup)?;
    host.describe(&serde_json::to_vec(&setup.description)?);
    Ok((processor, setup.inputs))
}

#[inline]
fn dispatch<P: Processor>(processor: &mut P, inputs: &[Input<P::Input>], context: &mut Context) -> Result<()> {
    let Event { kind, input, time, value, .. } = context.event;
    match kind {
        Kind::Record | Kind::Regrouped => {
            let input = inputs.get(input as usize).ok_or("the processor has no such input")?;
            let Some(Decoded { item, key, time, late_at }) = (input.decode)(value)? else { return Ok(()) };
            if kind == Kind::Record {
                context.event.time = time;
                context.event.key = match key {
                    Key::OfRecord => context.event.record_key,
                    Key::None => None,
                    Key::Made(key) => Some(context.made_key.get_or_init(|| key).as_bytes()),
                };
                if !context.host.admit(context.event.key, time, late_at) {
                    return Ok(());
                }
            }
            processor.process(item, context)
        }
        Kind::Forwarded => processor.on_forwarded(value.unwrap_or_default(), context),
        Kind::EventTimer => processor.on_timer(Timer::EventTime(Timestamp(time)), context),
        Kind::ClockTimer => {
            context.event.time = NO_TIME;
            processor.on_timer(Timer::ProcessingTime(Timestamp(time)), context)
        }
        Kind::Open | Kind::Call => Err("a processor is not a scalar function".into()),
    }
}

pub fn run_scalar<A: DeserializeOwned, R: Serialize>(host: &mut dyn Host, function: impl Fn(A) -> Result<R>) {
    each_event(host, &mut Default::default(), |context| {
        // A function without arguments takes `()`, which serde reads from `null`.
        let arguments = context.value().filter(|arguments| *arguments != b"[]").unwrap_or(b"null");
        let arguments = serde_json::from_slice(arguments).map_err(|cause| format!("its arguments: {cause}"))?;
        context.emit(&function(arguments)?)
    });
}
