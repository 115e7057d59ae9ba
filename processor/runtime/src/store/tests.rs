use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Layout, Store};
use crate::{State, cell};

fn open(state: &State) -> Store {
    Store::open(Layout::new(&[7], 1, Box::new(cell::hash)), state).unwrap()
}

/// Also checks the state's size, and keeps its sets few.
fn end_step(store: &mut Store, state: &mut State) {
    store.save(None, state);
    let entries = state.scan(&[], &[0xff], usize::MAX).unwrap();
    assert_eq!(state.total_bytes() as usize, entries.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>());
    *state = State::empty();
    entries.into_iter().for_each(|(key, value)| state.put(key, value, None));
}

fn open_windows(state: &State) -> Store {
    Store::open(Layout::new(&[7], 2, Box::new(cell::hash)).in_windows(Box::new(cell::int)), state).unwrap()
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
                end_step(&mut store, &mut state);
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

    #[test]
    fn a_window_gives_each_of_its_groups_and_leaves_nothing_through_evictions_and_restarts(
        script in prop::collection::vec((0..100u8, 0..4i64, 0..90i64), 1500),
    ) {
        let (mut state, mut model) = (State::empty(), BTreeMap::<[i64; 2], usize>::new());
        let (mut store, mut closed, mut is_closing) = (open_windows(&state), -3, false);
        for (action, ahead, number) in script.into_iter().chain([(99, 0, 0); 400]) {
            let first = model.keys().next().map(|[end, _]| *end);
            if action < 6 {
                end_step(&mut store, &mut state);
                store.trim(usize::from(action) * 6000);
                if action == 0 {
                    store = open_windows(&state);
                }
            } else if action < 99 && !is_closing {
                let (key, entries) = ([closed + 1 + ahead, number], if number < 3 { 40 } else { 1 });
                let (mut group, count) = (store.group_of(&cell::ints(&key), &state).unwrap(), model.entry(key).or_default());
                for _ in 0..entries {
                    *count += 1;
                    group.put(&count.to_be_bytes(), &[action; 60]).unwrap();
                }
            } else if let Some(end) = store.first_window() {
                prop_assert!(first.is_none_or(|first| end <= first));
                is_closing = true;
                if let Some(mut group) = store.next_in_window(end, true, &state).unwrap() {
                    let (key, mut entries) = ([0, 1].map(|at| cell::int(cell::nth(group.key(), at))), 0);
                    group.drain(&[], |_, _| { entries += 1; true }).unwrap();
                    prop_assert_eq!((key[0], model.remove(&key)), (end, Some(entries)));
                } else {
                    prop_assert_ne!(first, Some(end));
                    store.close_window(end, &state).unwrap();
                    (closed, is_closing) = (end, false);
                }
            }
        }
        end_step(&mut store, &mut state);
        prop_assert_eq!((model.len(), state.total_bytes(), store.cached_bytes()), (0, 0, 0));
    }
}
