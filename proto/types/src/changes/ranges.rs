//! A set of key ranges.

/// Ranges of `from <= key < to`, in order. Those that touch are joined.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyRanges(Vec<(Vec<u8>, Vec<u8>)>);

impl KeyRanges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], &[u8])> {
        self.0.iter().map(|(from, to)| (&from[..], &to[..]))
    }

    pub fn add(&mut self, from: &[u8], to: &[u8]) {
        if from >= to {
            return;
        }
        let first = self.0.partition_point(|(_, end)| **end < *from);
        let touched = first..self.0.partition_point(|(start, _)| **start <= *to);
        let from = self.0[touched.clone()].first().map_or(from, |(start, _)| from.min(start)).to_vec();
        let to = self.0[touched.clone()].last().map_or(to, |(_, end)| to.max(end)).to_vec();
        self.0.splice(touched, [(from, to)]);
    }

    pub fn add_all(&mut self, other: &Self) {
        other.iter().for_each(|(from, to)| self.add(from, to));
    }

    /// Returns the last range that begins at or before `key`.
    #[inline]
    pub(super) fn last_from(&self, key: &[u8]) -> Option<(&[u8], &[u8])> {
        self.0[..self.0.partition_point(|(from, _)| **from <= *key)].last().map(|(from, to)| (&from[..], &to[..]))
    }

    /// Returns the first range that ends after `key`.
    pub(super) fn first_past(&self, key: &[u8]) -> Option<(&[u8], &[u8])> {
        self.0.get(self.0.partition_point(|(_, to)| **to <= *key)).map(|(from, to)| (&from[..], &to[..]))
    }

    /// Returns the range that holds `key`, if one does.
    #[inline]
    pub fn holding(&self, key: &[u8]) -> Option<(&[u8], &[u8])> {
        self.last_from(key).filter(|(_, to)| key < *to)
    }

    /// Returns the end of the range that holds `key`, if one does.
    #[inline]
    pub fn end_of(&self, key: &[u8]) -> Option<&[u8]> {
        self.holding(key).map(|(_, to)| to)
    }
}
