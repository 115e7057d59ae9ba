//! The two forms of records and of state: JSON, which is the default, and MessagePack.

pub(crate) mod json;
mod json_reader;
mod json_writer;
pub(crate) mod message_pack;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;

/// The first byte of a stored value in MessagePack. Neither MessagePack nor UTF-8 uses this byte.
const MESSAGE_PACK_MARK: u8 = 0xc1;

/// The form in which a state handle writes. Every handle reads both.
#[derive(Clone, Copy)]
pub(crate) enum StateEncoding {
    Json,
    MessagePack,
}

impl StateEncoding {
    /// Replaces what `out` holds.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>, value: &impl Serialize) -> Result<()> {
        match self {
            Self::Json => json::write(out, value),
            Self::MessagePack => {
                out.clear();
                out.push(MESSAGE_PACK_MARK);
                message_pack::append_state(out, value)
            }
        }
    }
}

#[inline]
pub(crate) fn read_state<T: DeserializeOwned>(stored: &[u8]) -> Result<T> {
    let value = match stored {
        [MESSAGE_PACK_MARK, packed @ ..] => message_pack::read_state(packed),
        _ => json::read(stored),
    };
    value.map_err(|cause| format!("its stored state does not fit the type: {cause}").into())
}

/// Returns stored bytes as JSON, or as text if they are in neither form.
pub(crate) fn show(stored: &[u8]) -> serde_json::Value {
    let value = match stored {
        [MESSAGE_PACK_MARK, packed @ ..] => message_pack::to_json(packed),
        _ => serde_json::from_slice(stored).ok(),
    };
    value.unwrap_or_else(|| String::from_utf8_lossy(stored).into())
}
