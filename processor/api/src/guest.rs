//! Turns a host's events into calls of a processor.

use std::cell::Cell;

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
    event: Vec<u8>,
    scratch: Vec<u8>,
}

impl<P: Processor> Default for Running<P> {
    fn default() -> Self {
        Self { open: None, event: Vec::new(), scratch: Vec::new() }
    }
}

fn each_event(host: &mut dyn Host, bytes: &mut Vec<u8>, mut take: impl FnMut(&mut dyn Host, Event) -> Result<()>) {
    while host.next(bytes) {
        let event = Event::decode(&mut &bytes[..]).ok_or_else(|| "the host sent an event of an unknown form".into());
        if let Err(error) = event.and_then(|event| take(host, event)) {
            host.fail(&error.to_string());
        }
    }
}

impl<P: Processor> Guest for Running<P> {
    fn run(&mut self, host: &mut dyn Host) {
        let Self { open, event, scratch } = self;
        each_event(host, event, |host, event| {
            if event.kind == Kind::Open {
                *open = Some(open_processor(host, event.value.unwrap_or_default())?);
                return Ok(());
            }
            let (processor, inputs) = open.as_mut().ok_or("the processor has not been opened")?;
            let misread_key = &Cell::new(false);
            dispatch(processor, inputs, Context { host, event, scratch, misread_key })?;
            if misread_key.get() { Err("its key is not UTF-8: read it with `key_bytes`".into()) } else { Ok(()) }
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

fn dispatch<P: Processor>(processor: &mut P, inputs: &[Input<P::Input>], mut context: Context) -> Result<()> {
    let event = context.event;
    let decode = || (inputs.get(event.input as usize).ok_or("the processor has no such input")?.decode)(event.value);
    match event.kind {
        Kind::Record => {
            let Some(Decoded { item, key, time, late_at }) = decode()? else { return Ok(()) };
            let key = match &key {
                Key::OfRecord => event.record_key,
                Key::None => None,
                Key::Made(key) => Some(key.as_bytes()),
            };
            if !context.host.admit(key, time, late_at) {
                return Ok(());
            }
            let Context { host, scratch, misread_key, .. } = context;
            processor.process(item, &mut Context { host, event: Event { key, time, ..event }, scratch, misread_key })
        }
        Kind::Regrouped => decode()?.map_or(Ok(()), |decoded| processor.process(decoded.item, &mut context)),
        Kind::Forwarded => processor.on_forwarded(event.value.unwrap_or_default(), &mut context),
        Kind::EventTimer => processor.on_timer(Timer::EventTime(Timestamp(event.time)), &mut context),
        Kind::ClockTimer => {
            context.event.time = NO_TIME;
            processor.on_timer(Timer::ProcessingTime(Timestamp(event.time)), &mut context)
        }
        Kind::Open | Kind::Call => Err("a processor is not a scalar function".into()),
    }
}

pub fn run_scalar<A: DeserializeOwned, R: Serialize>(host: &mut dyn Host, function: impl Fn(A) -> Result<R>) {
    each_event(host, &mut Vec::new(), |host, event| {
        // A function without arguments takes `()`, which serde reads from `null`.
        let arguments = event.value.filter(|arguments| *arguments != b"[]").unwrap_or(b"null");
        let arguments = serde_json::from_slice(arguments).map_err(|cause| format!("its arguments: {cause}"))?;
        host.emit(0, None, Some(&serde_json::to_vec(&function(arguments)?)?));
        Ok(())
    });
}
