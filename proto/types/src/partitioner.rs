//! Kafka's default partitioner, which also decides which task owns a key.

/// Kafka's murmur2 of `key`, with the sign bit cleared.
pub fn key_hash(key: &[u8]) -> u32 {
    const MIX: u32 = 0x5bd1_e995;
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    let (words, tail) = key.as_chunks::<4>();
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash = hash.wrapping_mul(MIX) ^ (word ^ (word >> 24)).wrapping_mul(MIX);
    }
    if !tail.is_empty() {
        let last = tail.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = (hash ^ last).wrapping_mul(MIX);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MIX);
    (hash ^ (hash >> 15)) & 0x7fff_ffff
}

pub fn partition_for(key: &[u8], partitions: u32) -> u32 {
    key_hash(key) % partitions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_match_the_values_in_kafkas_own_tests() {
        let known: [(&str, i32); 5] = [
            ("21", -973_932_308),
            ("foobar", -790_332_482),
            ("a-little-bit-long-string", -985_981_536),
            ("a-little-bit-longer-string", -1_486_304_829),
            ("abc", 479_470_107),
        ];
        for (key, murmur2) in known {
            assert_eq!(key_hash(key.as_bytes()), murmur2 as u32 & 0x7fff_ffff, "{key}");
        }
    }
}
