//! Lets a function do the work that depends only on its constant arguments once for a batch, such as parsing a pattern.

use crate::Value;
use crate::error::Result;
use crate::function::Arguments;

/// A body for the rows of one batch. It is given an empty string, which its result can borrow from.
pub(crate) type Prepared<'c> = Box<dyn for<'a> FnMut(Arguments<'a>, &'a mut String) -> Result<Value<'a>> + 'c>;

/// Makes a body that gives the same results and errors as the function's own. It returns `None` if it cannot, as when
/// a pattern is not constant or not valid.
pub(crate) type Preparation = for<'c> fn(Constants<'c>) -> Option<Prepared<'c>>;

/// For each argument, its value if that is the same for all rows.
#[derive(Clone, Copy)]
pub(crate) struct Constants<'c>(pub &'c [Option<Value<'c>>]);

impl<'c> Constants<'c> {
    pub fn text(self, at: usize) -> Option<&'c str> {
        self.0.get(at)?.as_ref().map(Value::text)
    }

    /// Like `text`, for an argument that can be left out.
    pub fn text_or(self, at: usize, default: &'c str) -> Option<&'c str> {
        if at < self.0.len() { self.text(at) } else { Some(default) }
    }
}

pub(crate) fn prepared<'c>(
    body: impl for<'a> FnMut(Arguments<'a>, &'a mut String) -> Result<Value<'a>> + 'c,
) -> Option<Prepared<'c>> {
    Some(Box::new(body))
}
