//! Stateful functions for Logmill. What a function reads, its state, its timers and its output are committed together.
//!
//! ```
//! use logmill_processor::{Context, Harness, Input, Processor, Result, Setup, Value};
//!
//! struct Counter {
//!     seen: Value<u64>,
//! }
//!
//! impl Processor for Counter {
//!     type Input = serde_json::Value;
//!
//!     fn open(setup: &mut Setup<Self::Input>) -> Result<Self> {
//!         setup.input(Input::json("clicks"));
//!         Ok(Self { seen: setup.value("seen", None) })
//!     }
//!
//!     fn process(&mut self, _: Self::Input, context: &mut Context) -> Result<()> {
//!         let seen = self.seen.get(context)?.unwrap_or(0) + 1;
//!         self.seen.set(context, &seen)?;
//!         context.emit(&seen)
//!     }
//! }
//!
//! logmill_processor::export!(Counter);
//!
//! let mut harness = Harness::<Counter>::new(&[])?;
//! harness.feed("clicks", Some("ada"), &())?;
//! harness.feed("clicks", Some("ada"), &())?;
//! assert_eq!(harness.take_output::<u64>()?, [1, 2]);
//! # Result::<()>::Ok(())
//! ```
//!
//! [`fluent`] builds a processor from filters, windows and joins.

#![warn(missing_docs)]

mod context;
mod encoding;
pub mod fluent;
#[doc(hidden)]
pub mod guest;
mod harness;
mod input;
#[doc(hidden)]
pub mod interface;
mod setup;
mod state;
mod time;
#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod wasm;

pub use context::{Context, Level, SideOutput, Timer};
pub use harness::{Harness, Written};
pub use input::Input;
pub use setup::Setup;
pub use state::{List, Map, Value};
pub use time::Timestamp;

/// Any error. Its text is the reason that the rejected record carries.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// What a processor's methods return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A stateful function. If a call fails or panics, all that it did through its [`Context`] is undone.
///
/// Each task has an instance, which may be replaced between any two calls, so keep only handles and settings in fields.
pub trait Processor: Send + Sized + 'static {
    /// The item type of the processor's inputs. With several inputs, use an enum.
    type Input: 'static;

    /// Reads the configuration, and declares the inputs, the state and the side outputs.
    fn open(setup: &mut Setup<Self::Input>) -> Result<Self>;

    /// Handles a record. Records with the same key from one partition arrive in order.
    fn process(&mut self, input: Self::Input, context: &mut Context) -> Result<()>;

    /// Handles a timer, under the key that set it.
    fn on_timer(&mut self, _timer: Timer, _context: &mut Context) -> Result<()> {
        Ok(())
    }

    /// Handles a value sent by [`Context::forward`], under the key that it was sent to.
    fn on_forwarded(&mut self, _json: &[u8], _context: &mut Context) -> Result<()> {
        Err("the processor forwards, and has no `on_forwarded`".into())
    }
}

/// Exports a [`Processor`] as the one that its Wasm module runs.
#[macro_export]
macro_rules! export {
    ($processor:ty) => {
        const _: () = {
            #[allow(dead_code)]
            fn new() -> Box<dyn $crate::guest::Guest> {
                Box::new($crate::guest::Running::<$processor>::default())
            }

            #[cfg(target_arch = "wasm32")]
            #[unsafe(no_mangle)]
            extern "C" fn logmill_process() {
                $crate::wasm::process(new);
            }
        };
    };
}

/// Makes a function available to SQL's `CREATE FUNCTION`. It takes a tuple of the arguments, and returns a [`Result`].
///
/// ```
/// fn initials((first, last): (String, String)) -> logmill_processor::Result<String> {
///     Ok(first.chars().take(1).chain(last.chars().take(1)).collect())
/// }
///
/// logmill_processor::export_scalar!(initials);
/// ```
#[macro_export]
macro_rules! export_scalar {
    ($function:ident) => {
        #[cfg(target_arch = "wasm32")]
        const _: () = {
            #[unsafe(export_name = concat!("logmill_scalar_", stringify!($function)))]
            extern "C" fn logmill_scalar() {
                $crate::wasm::scalar($function);
            }
        };
    };
}
