//! The position of a subscription: the topic's id, and the next offset in each of its partitions.

use std::fmt;

use logmill_types::units::excerpt;
use logmill_types::{Error, ErrorCode, Offset, Result, TopicId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub topic: TopicId,
    pub offsets: Vec<Offset>,
}

impl Position {
    pub fn parse(text: &str) -> Result<Self> {
        let position = text.split_once('-').and_then(|(topic, offsets)| {
            let offsets = offsets.split('.').map(|offset| offset.parse().ok()).collect::<Option<_>>()?;
            Some(Self { topic: TopicId(topic.parse().ok()?), offsets })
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
        write!(f, "{}", self.topic.0)?;
        self.offsets
            .iter()
            .enumerate()
            .try_for_each(|(at, offset)| write!(f, "{}{offset}", if at == 0 { '-' } else { '.' }))
    }
}
