//! Kafka's encoding of a consumer's subscription and assignment, so that its clients and ours can share a group.
//!
//! Each later version only adds fields at the end, so version 0 is all that is written.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};

pub const PROTOCOL_TYPE: &str = "consumer";

/// The partitions of each topic.
pub type Assignment = BTreeMap<String, Vec<u32>>;

const NO_USER_DATA: i32 = -1;

fn write<T>(items: impl ExactSizeIterator<Item = T>, mut put: impl FnMut(&mut Vec<u8>, T)) -> Bytes {
    let mut out = vec![0; 2];
    out.put_u32(items.len() as u32);
    items.for_each(|item| put(&mut out, item));
    out.put_i32(NO_USER_DATA);
    out.into()
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.put_u16(text.len() as u16);
    out.put_slice(text.as_bytes());
}

pub fn encode_subscription(topics: &[String]) -> Bytes {
    write(topics.iter(), |out, topic| put_text(out, topic))
}

pub fn encode_assignment(assignment: &Assignment) -> Bytes {
    write(assignment.iter(), |out, (topic, partitions)| {
        put_text(out, topic);
        out.put_u32(partitions.len() as u32);
        partitions.iter().for_each(|partition| out.put_u32(*partition));
    })
}

fn text(input: &mut &[u8]) -> Option<String> {
    let length = input.try_get_u16().ok()?;
    String::from_utf8(input.split_off(..usize::from(length))?.to_vec()).ok()
}

fn list<T, C: FromIterator<T>>(input: &mut &[u8], item: impl Fn(&mut &[u8]) -> Option<T>) -> Option<C> {
    (0..input.try_get_u32().ok()?).map(|_| item(input)).collect()
}

fn partitions(input: &mut &[u8]) -> Option<Assignment> {
    list(input, |input| Some((text(input)?, list(input, |input| input.try_get_u32().ok())?)))
}

/// Returns the subscribed topics, or `None` if the bytes are malformed.
pub fn decode_subscription(bytes: &[u8]) -> Option<Vec<String>> {
    list(&mut bytes.get(2..)?, text)
}

/// Returns `None` if the bytes are malformed. Empty input is valid, and means that nothing was assigned.
pub fn decode_assignment(bytes: &[u8]) -> Option<Assignment> {
    if bytes.is_empty() {
        return Some(Assignment::new());
    }
    partitions(&mut bytes.get(2..)?)
}

/// Returns the partitions that a subscription's member still has, which version 0 does not say.
pub fn decode_owned(mut bytes: &[u8]) -> Option<Assignment> {
    if bytes.try_get_u16().ok()? == 0 {
        return Some(Assignment::new());
    }
    list::<_, Vec<_>>(&mut bytes, text)?;
    let user_data = bytes.try_get_i32().ok()?;
    partitions(&mut bytes.get(user_data.max(0) as usize..)?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn sample() -> Assignment {
        [("a".to_owned(), vec![0, 7]), ("bc".to_owned(), vec![])].into()
    }

    #[test]
    fn the_bytes_are_kafkas() {
        let bytes = b"\0\0\0\0\0\x02\0\x01a\0\0\0\x02\0\0\0\0\0\0\0\x07\0\x02bc\0\0\0\0\xff\xff\xff\xff";
        assert_eq!(encode_assignment(&sample()), bytes[..]);
        assert_eq!(decode_assignment(bytes), Some(sample()));
        let later_version = b"\0\x03\0\0\0\x01\0\x01t\0\0\0\0\0\0\0\0\xff\xff\xff\xff\xff\xff";
        assert_eq!(decode_subscription(later_version), Some(vec!["t".to_owned()]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_read_from_damaged_bytes_is_no_larger_than_they_are(at in 0..32usize, byte: u8, cut in 1..=33usize) {
            let mut bytes = encode_assignment(&sample()).to_vec();
            bytes[at] = byte;
            bytes.truncate(cut);
            prop_assert!(decode_assignment(&bytes).is_none_or(|read| encode_assignment(&read).len() <= cut + 4));
            prop_assert!(decode_subscription(&bytes).is_none_or(|read| encode_subscription(&read).len() <= cut + 4));
        }
    }
}
