//! The position of a subscription: what it reads, and the next offset in each of its partitions.

use std::fmt;

use logmill_formats::Column;
use logmill_types::units::excerpt;
use logmill_types::{Error, ErrorCode, Offset, Result, TopicId};

use crate::index::hash;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Position {
    /// A hash of the topic's id and the columns. A position from before either has changed cannot be resumed.
    pub source: u32,
    pub offsets: Vec<Offset>,
}

impl Position {
    pub fn new(topic: TopicId, columns: &[Column], offsets: Vec<Offset>) -> Self {
        Self { source: hash(&(topic, columns)) as u32, offsets }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let position = text.split_once('-').and_then(|(source, offsets)| {
            let offsets = offsets.split('.').map(|offset| offset.parse().ok()).collect::<Option<_>>()?;
            Some(Self { source: source.parse().ok()?, offsets })
        });
        position.ok_or_else(|| {
            Error::invalid(format!("`{}` is not a position", excerpt(text)))
                .with_code(ErrorCode::BadValue)
                .with_help("give the last `_position` that SUBSCRIBE sent, or leave AFTER out")
        })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.source)?;
        self.offsets
            .iter()
            .enumerate()
            .try_for_each(|(at, offset)| write!(f, "{}{offset}", if at == 0 { '-' } else { '.' }))
    }
}
