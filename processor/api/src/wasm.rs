//! Implements `Host` inside a Wasm module, on top of the functions that the module imports.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::sync::Once;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::guest::{Guest, run_scalar};
use crate::interface::Host;

mod imports {
    // The host checks every address, so those that only read memory are safe to call.
    #[link(wasm_import_module = "logmill_v1")]
    unsafe extern "C" {
        pub fn next(buffer: *mut u8, capacity: usize) -> isize;
        pub fn again(buffer: *mut u8, capacity: usize) -> isize;
        pub fn get(state: u32, entry: *const u8, length: isize, buffer: *mut u8, capacity: usize) -> isize;
        pub fn scan(state: u32, after: *const u8, length: isize, buffer: *mut u8, capacity: usize) -> isize;
        pub safe fn describe(json: *const u8, length: isize);
        pub safe fn admit(key: *const u8, length: isize, time: i64, late_at: i64) -> u32;
        pub safe fn fail(reason: *const u8, length: isize);
        pub safe fn put(state: u32, entry: *const u8, entry_length: isize, value: *const u8, length: isize);
        pub safe fn clear(state: u32);
        pub safe fn timer(by_clock: u32, time: i64, is_set: u32);
        pub safe fn emit(output: u32, key: *const u8, key_length: isize, value: *const u8, length: isize);
        pub safe fn forward(key: *const u8, key_length: isize, value: *const u8, length: isize);
        pub safe fn log(level: u32, text: *const u8, length: isize);
        pub safe fn count(name: *const u8, length: isize, by: i64);
        pub safe fn random() -> u64;
    }
}

fn address(bytes: Option<&[u8]>) -> *const u8 {
    bytes.map_or(std::ptr::null(), <[u8]>::as_ptr)
}

fn length(bytes: Option<&[u8]>) -> isize {
    bytes.map_or(-1, |bytes| bytes.len() as isize)
}

/// `call` is an import that returns a length, and writes that many bytes if they fit.
fn receive(buffer: &mut Vec<u8>, call: impl FnOnce(*mut u8, usize) -> isize) -> bool {
    buffer.clear();
    let Ok(length) = usize::try_from(call(buffer.as_mut_ptr(), buffer.capacity())) else { return false };
    if length > buffer.capacity() {
        buffer.reserve(length);
        // SAFETY: the host writes within the capacity that it is given.
        unsafe { imports::again(buffer.as_mut_ptr(), buffer.capacity()) };
    }
    // SAFETY: the host has written this many bytes.
    unsafe { buffer.set_len(length) };
    true
}

struct Imported;

impl Host for Imported {
    fn next(&mut self, event: &mut Vec<u8>) -> bool {
        // SAFETY: here and below, `receive` passes a buffer of that capacity.
        receive(event, |buffer, capacity| unsafe { imports::next(buffer, capacity) })
    }

    fn get(&mut self, state: u32, entry: &[u8], value: &mut Vec<u8>) -> bool {
        receive(value, |buffer, capacity| unsafe {
            imports::get(state, entry.as_ptr(), entry.len() as isize, buffer, capacity)
        })
    }

    fn scan(&mut self, state: u32, after: Option<&[u8]>, page: &mut Vec<u8>) {
        receive(page, |buffer, capacity| unsafe {
            imports::scan(state, address(after), length(after), buffer, capacity)
        });
    }

    fn describe(&mut self, description: &[u8]) {
        imports::describe(description.as_ptr(), description.len() as isize);
    }

    fn admit(&mut self, key: Option<&[u8]>, time: i64, late_at: i64) -> bool {
        imports::admit(address(key), length(key), time, late_at) != 0
    }

    fn fail(&mut self, reason: &str) {
        imports::fail(reason.as_ptr(), reason.len() as isize);
    }

    fn put(&mut self, state: u32, entry: &[u8], value: Option<&[u8]>) {
        imports::put(state, entry.as_ptr(), entry.len() as isize, address(value), length(value));
    }

    fn clear(&mut self, state: u32) {
        imports::clear(state);
    }

    fn timer(&mut self, by_clock: bool, time: i64, is_set: bool) {
        imports::timer(by_clock.into(), time, is_set.into());
    }

    fn emit(&mut self, output: u32, key: Option<&[u8]>, value: Option<&[u8]>) {
        imports::emit(output, address(key), length(key), address(value), length(value));
    }

    fn forward(&mut self, key: &[u8], value: &[u8]) {
        imports::forward(key.as_ptr(), key.len() as isize, value.as_ptr(), value.len() as isize);
    }

    fn log(&mut self, level: u32, text: &str) {
        imports::log(level, text.as_ptr(), text.len() as isize);
    }

    fn count(&mut self, name: &str, by: i64) {
        imports::count(name.as_ptr(), name.len() as isize, by);
    }

    fn random(&mut self) -> u64 {
        imports::random()
    }
}

/// Installs a panic hook that reports the message to the host, which would otherwise see only a trap.
fn report_panics() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| std::panic::set_hook(Box::new(|panic| Imported.fail(&format!("it {panic}").replace('\n', " ")))));
}

pub fn process(new: fn() -> Box<dyn Guest>) {
    thread_local!(static GUEST: RefCell<Option<Box<dyn Guest>>> = const { RefCell::new(None) });
    report_panics();
    GUEST.with_borrow_mut(|guest| guest.get_or_insert_with(new).run(&mut Imported));
}

pub fn scalar<A: DeserializeOwned, R: Serialize>(function: impl Fn(A) -> Result<R>) {
    report_panics();
    run_scalar(&mut Imported, function);
}
