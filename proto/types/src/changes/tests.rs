use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::codec;

type Map = BTreeMap<Bytes, Bytes>;

fn first(map: &Map, from: &[u8], to: &[u8], limit: usize) -> Vec<(Bytes, Bytes)> {
    let within = map.iter().filter(|(key, _)| (from..to).contains(&&key[..]));
    within.take(limit).map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn key(number: u8) -> Bytes {
    number.to_string().into()
}

/// Makes a set from a script, and makes the same changes in `model`.
fn set_of(range: Option<(u8, u8)>, script: BTreeMap<u8, u8>, model: &mut Map) -> ChangeSet {
    let mut ranges = KeyRanges::default();
    if let Some((from, to)) = range.map(|(from, to)| (key(from), key(to))) {
        ranges.add(&from, &to);
        model.retain(|key, _| *key < from || *key >= to);
    }
    let mut builder = ChangeSetBuilder::new(ranges, 0);
    for (key, action) in script.into_iter().map(|(number, action)| (key(number), action)).collect::<BTreeMap<_, _>>() {
        let bytes = vec![action; usize::from(action % 7) * 30];
        match (action % 5, model.remove(&key)) {
            (0, _) => builder.push(&key, Change::Delete),
            (1..4, Some(old)) => {
                let at = old.len().min(action.into());
                builder.push(&key, Change::Append { at, bytes: &bytes });
                model.insert(key, [&old[..at], &bytes].concat().into());
            }
            _ => {
                builder.push(&key, Change::Put(&bytes));
                model.insert(key, bytes.into());
            }
        }
    }
    builder.finish()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn reads_through_sets_see_every_change_however_many_the_store_has_taken(
        scripts in prop::collection::vec(
            (prop::option::weighted(0.3, (0..60u8, 0..60u8)), prop::collection::btree_map(0..60u8, any::<u8>(), 0..50)),
            2..7,
        ),
    ) {
        let (mut model, mut sets, mut stores) = (Map::new(), Vec::new(), Vec::new());
        for (range, script) in scripts {
            let set = set_of(range, script, &mut model);
            sets.push(codec::decode::<ChangeSet>(&codec::encode(&set)).unwrap());
            stores.push(model.clone());
        }
        let merged = [merge(&sets[1..]).unwrap()];
        for (sets, store) in stores.iter().map(|store| (&sets[1..], store)).chain([(&merged[..], &stores[0])]) {
            for number in 0..60 {
                let (key, limit) = (key(number), usize::from(number % 9));
                prop_assert_eq!(get(sets, &key, || Ok(store.get(&key).cloned())).unwrap(), model.get(&key).cloned());
                let found = scan(sets, (&key, b"55"), limit, |from, limit| Ok(first(store, from, b"55", limit)));
                prop_assert_eq!(found.unwrap(), first(&model, &key, b"55", limit));
            }
        }
    }
}

#[test]
fn an_append_to_a_missing_value_is_an_error() {
    let sets = [Change::Delete, Change::Append { at: 1, bytes: b"b" }].map(|it| ChangeSet::of([(&b"k"[..], it)]));
    assert!(merge(&sets).is_err() && get(&sets, b"k", || Ok(Some("a".into()))).is_err());
    assert!(get(&sets[1..], b"k", || Ok(Some("".into()))).is_err());
}

#[test]
fn the_single_changes_of_format_5_are_read_as_sets() {
    let sets: Vec<ChangeSet> = codec::decode(&[1, 2, 0, 1, b'a', 2, b'x', b'y', 1, 1, b'b']).unwrap();
    let value = |key: &[u8]| get(&sets, key, || Ok(Some("old".into()))).unwrap();
    assert_eq!([b"a", b"b", b"c"].map(|key| value(key)), [Some("xy".into()), None, Some("old".into())]);
}
