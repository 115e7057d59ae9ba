use std::collections::BTreeMap;

use logmill_runtime::State;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Space, Store};
use crate::flow::cell;
use crate::plan::graph::Keying;

fn open(state: &State) -> Store {
    Store::open(7, Space::Groups, Keying { hashed: 1, width: 1 }, state).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_group_is_an_ordered_map_through_splits_evictions_and_restarts(
        script in prop::collection::vec((0..200u8, 0..2i64, 0..160u16), 1500),
    ) {
        let (mut state, mut models) = (State::empty(), [BTreeMap::<Vec<u8>, Vec<u8>>::new(), BTreeMap::new()]);
        let mut store = open(&state);
        for (turn, (action, which, entry)) in script.into_iter().enumerate() {
            if action < 12 {
                store.save(None, &mut state);
                store.trim(usize::from(action) * 4000);
                if action < 3 {
                    store = open(&state);
                }
            }
            let (key, model) = (cell::ints(&[which]), &mut models[which as usize]);
            let (mut group, _) = store.group(&key, &state).unwrap();
            let entry = entry.to_string().into_bytes();
            // It grows and shrinks in turn, so that pages are emptied too.
            if action == 12 && turn % 4 == 0 {
                prop_assert!(group.clear(usize::MAX).unwrap());
                model.clear();
            } else if action == 13 {
                let mut left = turn % 20;
                model.range(entry.clone()..).take(left).map(|(key, _)| key.clone()).collect::<Vec<_>>().iter().for_each(|key| _ = model.remove(key));
                group.drain(&entry, |_, _| left.checked_sub(1).map(|less| left = less).is_some()).unwrap();
            } else if action < if turn / 400 % 2 == 0 { 40 } else { 190 } {
                group.remove(&entry).unwrap();
                model.remove(&entry);
            } else {
                let value = vec![action; usize::from(action) * usize::from(action % 5)];
                group.put(&entry, &value).unwrap();
                model.insert(entry.clone(), value);
            }
            prop_assert_eq!(group.get(&entry).unwrap(), model.get(&entry).map(Vec::as_slice));
            let before = model.range(..entry.clone()).next_back().map(|(key, value)| (&key[..], &value[..]));
            prop_assert_eq!(group.last_before(&[], &entry).unwrap(), before);
            let first = model.iter().find(|(key, _)| key.starts_with(&entry)).map(|(key, value)| (&key[..], &value[..]));
            prop_assert_eq!(group.first(&entry).unwrap(), first);
            let mut seen = Vec::new();
            group.scan(&entry, |key, _| { seen.push(key.to_vec()); seen.len() < 9 }).unwrap();
            prop_assert_eq!(seen, model.range(entry..).take(9).map(|(key, _)| key.clone()).collect::<Vec<_>>());
        }
        for which in 0..2 {
            store.group(&cell::ints(&[which]), &state).unwrap().0.clear(usize::MAX).unwrap();
        }
        store.save(None, &mut state);
        prop_assert_eq!(state.scan(&[], &[0xff], 1).unwrap(), []);
    }
}
