//! The functions that a module may import. Each checks its addresses, and calls the [`Host`].

use std::borrow::Cow;
use std::ptr::NonNull;

use logmill_processor::interface::{Host, IMPORT_MODULE};
use wasmtime::{Caller, Engine, Linker, Memory, Result, Store, format_err};

use crate::budget::Meter;

/// A store's data must own all that it holds, so the host of one call is lent to it as a pointer.
struct Lent {
    host: NonNull<dyn Host>,
    /// The instance's memory, once an import has looked it up. A look-up would be a third of the cost of each import.
    memory: Option<NonNull<[u8]>>,
}

// SAFETY: it is set only while `lend` holds the store, and so never goes to another thread.
#[allow(unsafe_code)]
unsafe impl Send for Lent {}

pub(crate) struct Guest {
    pub meter: Meter,
    pub memory: Option<Memory>,
    host: Option<Lent>,
    /// The host's most recent reply.
    reply: Vec<u8>,
}

impl Guest {
    pub fn new(meter: Meter) -> Self {
        Self { meter, memory: None, host: None, reply: Vec::new() }
    }
}

#[allow(unsafe_code)]
pub(crate) fn lend<T>(store: &mut Store<Guest>, host: &mut dyn Host, work: impl FnOnce(&mut Store<Guest>) -> T) -> T {
    struct Loan<'a>(&'a mut Store<Guest>);

    impl Drop for Loan<'_> {
        fn drop(&mut self) {
            self.0.data_mut().host = None;
        }
    }

    // SAFETY: only the lifetime changes, and `Loan` takes the pointer back before that ends, even on a panic.
    let host = unsafe { std::mem::transmute::<NonNull<dyn Host + '_>, NonNull<dyn Host>>(NonNull::from(host)) };
    store.data_mut().host = Some(Lent { host, memory: None });
    let loan = Loan(store);
    work(loan.0)
}

/// One call of an import.
struct Import<'a> {
    memory: &'a mut [u8],
    host: &'a mut dyn Host,
    reply: &'a mut Vec<u8>,
    meter: &'a mut Meter,
}

#[cold]
fn too_soon() -> wasmtime::Error {
    format_err!("its start function calls the host")
}

#[cold]
fn look_up_memory(caller: &mut Caller<'_, Guest>) -> Result<()> {
    let (memory, guest) = caller.data().memory.ok_or_else(too_soon)?.data_and_store_mut(caller);
    guest.host.as_mut().ok_or_else(too_soon)?.memory = Some(memory.into());
    guest.meter.is_resized = false;
    Ok(())
}

#[allow(unsafe_code)]
#[inline(always)]
fn import<'a>(caller: &'a mut Caller<'_, Guest>) -> Result<Import<'a>> {
    if !matches!(caller.data(), Guest { host: Some(Lent { memory: Some(_), .. }), meter, .. } if !meter.is_resized) {
        look_up_memory(caller)?;
    }
    let Guest { host: Some(Lent { host, memory: Some(memory) }), reply, meter, .. } = caller.data_mut() else {
        return Err(too_soon());
    };
    // SAFETY: `lend` holds the only reference to the host while the pointer is set, and no import calls another. The
    // memory is not shared, and was looked up in this call of the instance. It can change its place or its length only
    // by growing, which asks the meter first, and the result borrows the store so that it cannot grow meanwhile.
    let (host, memory) = unsafe { (host.as_mut(), memory.as_mut()) };
    Ok(Import { memory, host, reply, meter })
}

#[cold]
fn outside() -> wasmtime::Error {
    format_err!("it gave the host an address outside its memory")
}

/// Returns a slice of the guest's memory. A negative length means `None`.
#[inline]
fn bytes(memory: &[u8], address: u32, length: i32) -> Result<Option<&[u8]>> {
    let Ok(length) = usize::try_from(length) else { return Ok(None) };
    memory.get(address as usize..).and_then(|rest| rest.get(..length)).map(Some).ok_or_else(outside)
}

#[inline]
fn some_bytes(memory: &[u8], address: u32, length: i32) -> Result<&[u8]> {
    bytes(memory, address, length).map(Option::unwrap_or_default)
}

fn text(memory: &[u8], address: u32, length: i32) -> Result<Cow<'_, str>> {
    const MAX_TEXT_BYTES: i32 = 4096;
    some_bytes(memory, address, length.min(MAX_TEXT_BYTES)).map(String::from_utf8_lossy)
}

impl Import<'_> {
    /// Returns the reply's length, or -1 if there is none. It is written only if it fits.
    #[inline]
    fn give(self, has_reply: bool, address: u32, capacity: u32) -> Result<i32> {
        if has_reply && self.reply.len() <= capacity as usize {
            let place = self.memory.get_mut(address as usize..).and_then(|rest| rest.get_mut(..self.reply.len()));
            place.ok_or_else(outside)?.copy_from_slice(self.reply);
        }
        Ok(if has_reply { self.reply.len() as i32 } else { -1 })
    }
}

macro_rules! imports {
    ($linker:ident, $it:ident; $($name:literal($($argument:ident: $kind:ty),*) $body:block)*) => {$(
        $linker.func_wrap(IMPORT_MODULE, $name, |mut caller: Caller<'_, Guest>, $($argument: $kind),*| -> Result<_> {
            let $it = import(&mut caller)?;
            Ok($body)
        })?;
    )*};
}

pub(crate) fn linker(engine: &Engine) -> Result<Linker<Guest>> {
    let mut linker = Linker::new(engine);
    imports! {
        linker, it;
        "next"(buffer: u32, capacity: u32) {
            let has_event = !(it.meter.has_taken && it.meter.has_grown()) && it.host.next(it.reply);
            if has_event {
                it.meter.renew();
                it.meter.has_taken = true;
            }
            it.give(has_event, buffer, capacity)?
        }
        "again"(buffer: u32, capacity: u32) { it.give(true, buffer, capacity)? }
        "describe"(json: u32, length: i32) { it.host.describe(some_bytes(it.memory, json, length)?) }
        "admit"(key: u32, length: i32, time: i64, late_at: i64) {
            u32::from(it.host.admit(bytes(it.memory, key, length)?, time, late_at))
        }
        "fail"(reason: u32, length: i32) { it.host.fail(&text(it.memory, reason, length)?) }
        "get"(state: u32, entry: u32, length: i32, buffer: u32, capacity: u32) {
            let is_found = it.host.get(state, some_bytes(it.memory, entry, length)?, it.reply);
            it.give(is_found, buffer, capacity)?
        }
        "scan"(state: u32, after: u32, length: i32, buffer: u32, capacity: u32) {
            it.host.scan(state, bytes(it.memory, after, length)?, it.reply);
            it.give(true, buffer, capacity)?
        }
        "put"(state: u32, entry: u32, entry_length: i32, value: u32, length: i32) {
            it.host.put(state, some_bytes(it.memory, entry, entry_length)?, bytes(it.memory, value, length)?)
        }
        "clear"(state: u32) { it.host.clear(state) }
        "timer"(by_clock: u32, time: i64, is_set: u32) { it.host.timer(by_clock != 0, time, is_set != 0) }
        "emit"(output: u32, key: u32, key_length: i32, value: u32, length: i32) {
            it.host.emit(output, bytes(it.memory, key, key_length)?, bytes(it.memory, value, length)?)
        }
        "forward"(key: u32, key_length: i32, value: u32, length: i32) {
            it.host.forward(some_bytes(it.memory, key, key_length)?, some_bytes(it.memory, value, length)?)
        }
        "log"(level: u32, line: u32, length: i32) { it.host.log(level, &text(it.memory, line, length)?) }
        "count"(name: u32, length: i32, by: i64) { it.host.count(&text(it.memory, name, length)?, by) }
        "random"() { it.host.random() }
    }
    Ok(linker)
}
