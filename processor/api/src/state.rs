//! State handles. A handle holds no data: each call reads or writes the state of the context's current key.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::encoding::{StateEncoding, read_state};
use crate::interface::take_field;
use crate::{Context, Result};

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident<$($part:ident),*>;)*) => {$(
        $(#[$doc])*
        pub struct $name<$($part),*>(u32, StateEncoding, PhantomData<fn() -> ($($part,)*)>);

        impl<$($part),*> $name<$($part),*> {
            pub(crate) fn new(state: u32) -> Self {
                Self(state, StateEncoding::Json, PhantomData)
            }

            /// Returns a handle that writes values as MessagePack, which is smaller and faster than JSON.
            ///
            /// Every handle reads both forms, so a later version of the processor may add or remove this call.
            #[must_use = "only the returned handle writes MessagePack"]
            pub fn binary(self) -> Self {
                Self(self.0, StateEncoding::MessagePack, PhantomData)
            }

            /// Deletes everything in this state.
            pub fn clear(self, context: &mut Context) {
                context.host.clear(self.0);
            }
        }

        impl<$($part),*> Clone for $name<$($part),*> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($part),*> Copy for $name<$($part),*> {}
    )*};
}

handles! {
    /// State that holds a single value.
    Value<T>;
    /// State that holds an ordered list. Appending an item does not read the others.
    List<T>;
    /// State that holds a map, whose entries are read and written individually.
    Map<K, V>;
}

fn get<T: DeserializeOwned>(context: &mut Context, state: u32, entry: &[u8]) -> Result<Option<T>> {
    context.host.get(state, entry, context.scratch).then(|| read_state(context.scratch)).transpose()
}

fn put(
    context: &mut Context,
    (state, encoding): (u32, StateEncoding),
    entry: &[u8],
    value: &impl Serialize,
) -> Result<()> {
    encoding.write(context.scratch, value)?;
    context.host.put(state, entry, Some(context.scratch));
    Ok(())
}

fn scan<T>(context: &mut Context, state: u32, read: impl Fn(&[u8], &[u8]) -> Result<T>) -> Result<Vec<T>> {
    let (mut found, mut after) = (Vec::new(), None::<Vec<u8>>);
    loop {
        context.host.scan(state, after.as_deref(), context.scratch);
        let (mut page, mut last) = (&context.scratch[..], None);
        while let (Some(Some(entry)), Some(Some(value))) = (take_field(&mut page), take_field(&mut page)) {
            found.push(read(entry, value)?);
            last = Some(entry);
        }
        let Some(last) = last else { return Ok(found) };
        after = Some(last.to_vec());
    }
}

impl<T: Serialize + DeserializeOwned> Value<T> {
    /// Returns the value, or `None` if it was never set, was cleared or has expired.
    pub fn get(self, context: &mut Context) -> Result<Option<T>> {
        get(context, self.0, &[])
    }

    /// Replaces the value.
    pub fn set(self, context: &mut Context, value: &T) -> Result<()> {
        put(context, (self.0, self.1), &[], value)
    }
}

impl<T: Serialize + DeserializeOwned> List<T> {
    /// Adds an item at the end.
    pub fn push(self, context: &mut Context, item: &T) -> Result<()> {
        put(context, (self.0, self.1), &[], item)
    }

    /// Returns all items, oldest first.
    pub fn items(self, context: &mut Context) -> Result<Vec<T>> {
        scan(context, self.0, |_, item| read_state(item))
    }

    /// Removes the items for which `keep` is false. The others keep their order and their expiry times.
    pub fn retain(self, context: &mut Context, keep: impl Fn(&T) -> bool) -> Result<()> {
        let unwanted = scan(context, self.0, |entry, item| Ok((!keep(&read_state(item)?)).then(|| entry.to_vec())))?;
        unwanted.iter().flatten().for_each(|entry| context.host.put(self.0, entry, None));
        Ok(())
    }
}

impl<K: Serialize + DeserializeOwned, V: Serialize + DeserializeOwned> Map<K, V> {
    /// Returns the value for `key`, or `None` if there is no such entry.
    pub fn get(self, context: &mut Context, key: &K) -> Result<Option<V>> {
        get(context, self.0, &serde_json::to_vec(key)?)
    }

    /// Adds or replaces an entry.
    pub fn insert(self, context: &mut Context, key: &K, value: &V) -> Result<()> {
        put(context, (self.0, self.1), &serde_json::to_vec(key)?, value)
    }

    /// Removes the entry for `key`, if there is one.
    pub fn remove(self, context: &mut Context, key: &K) -> Result<()> {
        context.host.put(self.0, &serde_json::to_vec(key)?, None);
        Ok(())
    }

    /// Returns all entries, ordered by the JSON text of their keys.
    pub fn entries(self, context: &mut Context) -> Result<Vec<(K, V)>> {
        scan(context, self.0, |key, value| Ok((read_state(key)?, read_state(value)?)))
    }
}
