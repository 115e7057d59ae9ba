use std::collections::BTreeMap;

use logmill_engine::migration::{Entry, StateLayout, StateMover};
use logmill_processor::interface::{StateDescription, StateKind, take_field};
use logmill_runtime::State;
use logmill_types::partitioner::key_hash;
use serde_json::{Value, json};

use super::format5::Conversion;
use super::{Address, ProcessorLayout, ProcessorMover, ProcessorState, Sweeper};

fn all(state: &State) -> Vec<Entry> {
    state.scan(&[], &[0xff], usize::MAX).unwrap()
}

fn state_of(entries: impl IntoIterator<Item = Entry>) -> State {
    let mut state = State::empty();
    entries.into_iter().for_each(|(key, value)| state.put(key, value, None));
    state
}

fn shown(state: &State, key: Option<&str>, now: i64) -> Value {
    let ranges = ProcessorLayout.ranges(key.map(str::as_bytes));
    let entries: Vec<_> = ranges.iter().flat_map(|it| state.scan(&it.start, &it.end, usize::MAX).unwrap()).collect();
    serde_json::from_str(&ProcessorLayout.show(&entries, now).unwrap()).unwrap()
}

fn declared(name: &str, kind: StateKind) -> StateDescription {
    StateDescription { name: name.to_owned(), kind, ttl_ms: None }
}

/// Reads all values of a state as a processor does, a scan at a time.
fn values(stored: &mut ProcessorState, state: &State, of: &StateDescription, key: &str) -> Vec<String> {
    let (mut values, mut after) = (Vec::new(), None::<Vec<u8>>);
    loop {
        let (at, mut page) =
            (Address { state: of, key: key.as_bytes(), entry: after.as_deref().unwrap_or_default() }, Vec::new());
        stored.entries.scan(at, after.is_some(), &mut page, state, 0).unwrap();
        stored.entries.keep();
        if page.is_empty() {
            return values;
        }
        let mut rest = &page[..];
        while let (Some(Some(entry)), Some(Some(value))) = (take_field(&mut rest), take_field(&mut rest)) {
            values.push(String::from_utf8(value.to_vec()).unwrap());
            after = Some(entry.to_vec());
        }
    }
}

fn rescale(tasks: &[State], count: usize) -> Vec<State> {
    let (mut mover, mut merged) = (ProcessorMover::default(), BTreeMap::new());
    for (task, state) in tasks.iter().enumerate() {
        let mut pieces = Vec::new();
        all(state).into_iter().map(Some).chain([None]).for_each(|it| mover.split(task, it, &mut pieces).unwrap());
        assert!(pieces.is_sorted_by(|a, b| a.0 < b.0));
        for (key, value) in pieces {
            let value = merged.remove(&key).map_or(value.clone(), |other| mover.merge(&key, other, value));
            merged.insert(key, value);
        }
    }
    let load = |task| {
        let is_own = |(key, _): &Entry| mover.place(key).unwrap().is_none_or(|hash| hash as usize % count == task);
        let (own, mut entries) = (merged.clone().into_iter().filter(is_own).collect::<Vec<_>>(), Vec::new());
        own.into_iter().map(Some).chain([None]).for_each(|piece| mover.join(task, piece, &mut entries).unwrap());
        state_of(entries)
    };
    (0..count).map(load).collect()
}

/// Some of these begin others, and the last has a list of several pages.
const KEYS: [&str; 6] = ["", "a", "a\0", "ab", "b", "long"];
const ITEMS: u64 = 400;
const EXPIRY: i64 = 5000;

fn owner(key: &str, tasks: usize) -> usize {
    key_hash(key.as_bytes()) as usize % tasks
}

fn list_length(key: &str) -> u64 {
    if key == "long" { ITEMS } else { 2 }
}

/// The state of one of two tasks, written out byte by byte as format 5 has it.
fn format5_state(task: usize) -> State {
    let mut entries = Vec::new();
    let mut put = |key: &[&[u8]], value: &[&[u8]]| entries.push((key.concat().into(), value.concat().into()));
    let item = |serial: u64| [&serial.to_be_bytes()[..], &[0, 0, 0, task as u8]].concat();
    for key in KEYS.into_iter().filter(|key| owner(key, 2) == task) {
        let (key, length, hash) = (key.as_bytes(), list_length(key), key_hash(key.as_bytes()).to_be_bytes());
        let keyed = [&[1], &hash[..], &[0, key.len() as u8], key].concat();
        put(&[&keyed, b"\x05total\x00"], &[b"\x00[1,2]"]);
        put(&[&keyed, b"\x05brief\x00"], &[b"\x01", &EXPIRY.to_le_bytes(), b"true"]);
        put(&[&keyed, b"\x03map\x02\"x\""], &[b"\x007"]);
        for serial in 0..length {
            put(&[&keyed, b"\x04list\x01", &item(serial)], &[b"\x00", serial.to_string().as_bytes()]);
            let time = ((serial as i64 - 1) ^ i64::MIN).to_be_bytes();
            put(&[&[3, (serial % 2) as u8], &time, &hash, key], &[]);
        }
    }
    for serial in 0..ITEMS {
        put(&[b"\x02\x04kept\x03", &item(serial)], &[b"\x00", format!("{task}.{serial}").as_bytes()]);
        put(&[b"\x04\x05rules\x04", serial.to_string().as_bytes()], &[b"\x00null"]);
    }
    put(&[b"\x06orders"], &[&21i64.to_le_bytes()]);
    state_of(entries)
}

/// Runs one step of a task that has just started, as after a crash. Returns whether it had anything to convert.
fn convert_a_step(state: &mut State) -> bool {
    let Some(conversion) = Conversion::find(state).unwrap() else { return false };
    let (mut stored, before) = (ProcessorState::open(state).unwrap(), all(state));
    conversion.advance(&mut stored, state, |bytes| bytes >= 6000).unwrap();
    stored.save(state);
    *state = state_of(all(state));
    assert!(before.iter().filter(|(key, _)| key[0] < 5 && state.get(key).unwrap().is_none()).count() < 300);
    true
}

fn check_shown(tasks: &[State]) {
    for key in KEYS {
        let (state, list) = (&tasks[owner(key, tasks.len())], Vec::from_iter(0..list_length(key)));
        let expected = json!({ "total": [1, 2], "brief": true, "map": { "x": 7 }, "list": list });
        assert_eq!(shown(state, Some(key), EXPIRY - 1), expected, "{key:?}");
        assert_eq!(shown(state, Some(key), EXPIRY).get("brief"), None);
    }
    for state in tasks {
        assert_eq!(shown(state, None, 0)["rules"].as_object().unwrap().len() as u64, ITEMS);
    }
}

#[test]
fn the_state_of_format_5_is_whole_at_each_step_of_its_conversion_through_restarts_and_rescales() {
    let (mut tasks, mut rounds) = (vec![format5_state(0), format5_state(1)], 0);
    check_shown(&tasks);
    while tasks.iter_mut().map(convert_a_step).filter(|has_converted| *has_converted).count() > 0 {
        rounds += 1;
        check_shown(&tasks);
        if [1, 3, 5].contains(&rounds) {
            tasks = rescale(&tasks, 4 - rounds / 2);
            check_shown(&tasks);
        }
    }
    assert!(rounds > 5);
    tasks = rescale(&tasks, 3);
    check_shown(&tasks);

    let (mut kept, mut timers, mut orders) = (Vec::new(), Vec::new(), 0);
    for (task, state) in tasks.iter().enumerate() {
        assert!(all(state).iter().all(|(key, _)| key[0] > 5));
        orders += state.scan(&[6], &[7], 9).unwrap().iter().map(|it| ProcessorLayout.metric(it).1).sum::<i64>();
        let mut stored = ProcessorState::open(state).unwrap();
        kept.extend(values(&mut stored, state, &declared("kept", StateKind::Task), ""));
        for (by_clock, queue) in stored.timers.iter_mut().enumerate() {
            while let Some(time) = queue.next() {
                let key = String::from_utf8(queue.take_due(time, state).unwrap().unwrap().to_vec()).unwrap();
                assert_eq!((owner(&key, 3), (time + 1) as usize % 2), (task, by_clock));
                timers.push((key, time));
            }
        }
    }
    let mut all_kept: Vec<_> = (0..2 * ITEMS).map(|at| format!("{}.{}", at % 2, at / 2)).collect();
    let all_timers = KEYS.iter().flat_map(|key| (0..list_length(key)).map(|at| (key.to_string(), at as i64 - 1)));
    [&mut kept, &mut all_kept].into_iter().for_each(|items| items.sort());
    timers.sort();
    assert_eq!((kept, timers, orders), (all_kept, all_timers.collect(), 42));
}

#[test]
fn an_undone_event_leaves_every_kind_of_state_as_it_was_across_pages() {
    let states = [StateKind::Map, StateKind::Task, StateKind::Broadcast].map(|kind| declared("m", kind));
    let (mut state, neighbour) = (State::empty(), declared("n", StateKind::Map));
    let mut stored = ProcessorState::open(&state).unwrap();
    let put = |stored: &mut ProcessorState, state: &State, of, number: u16, value: Option<&str>| {
        let at = Address { state: of, key: b"k", entry: &number.to_be_bytes() };
        stored.entries.put(at, value.map(str::as_bytes), None, state).unwrap();
    };
    let expected: Vec<_> = (0..300).map(|number| format!("{number:40}")).collect();
    for of in states.iter().chain([&neighbour]) {
        (0..).zip(&expected).for_each(|(number, value)| put(&mut stored, &state, of, number, Some(value)));
    }
    stored.save(&mut state);
    stored.trim(0);
    assert_eq!(stored.entries.store.cached_bytes(), 0);

    for of in &states {
        put(&mut stored, &state, of, 7, Some("changed"));
        put(&mut stored, &state, of, 8, None);
        stored.entries.clear(Address { state: of, key: b"k", entry: &[] }, &state, |_| true).unwrap();
        (200..500).for_each(|number| put(&mut stored, &state, of, number, Some(&"new".repeat(30))));
    }
    stored.entries.undo(&state).unwrap();
    stored.save(&mut state);
    let mut stored = ProcessorState::open(&state).unwrap();
    states.iter().for_each(|of| assert_eq!(values(&mut stored, &state, of, "k"), expected));

    stored.entries.clear(Address { state: &states[0], key: b"k", entry: &[] }, &state, |_| true).unwrap();
    assert_eq!(values(&mut stored, &state, &states[0], "k"), [""; 0]);
    assert_eq!(values(&mut stored, &state, &neighbour, "k"), expected);
}

#[test]
fn a_sweep_deletes_exactly_what_has_expired_a_little_at_a_time() {
    let (mut state, mut sweeper, map) = (State::empty(), Sweeper::default(), declared("m", StateKind::Map));
    let mut stored = ProcessorState::open(&state).unwrap();
    for number in 0..9000u32 {
        let key = if number % 2 == 0 { "large".to_owned() } else { (number % 400).to_string() };
        let expires_at = if number % 3 == 0 { 100_000 } else { 1000 };
        let at = Address { state: &map, key: key.as_bytes(), entry: &number.to_be_bytes() };
        stored.entries.put(at, Some(b"1"), Some(expires_at), &state).unwrap();
        stored.entries.keep();
        sweeper.note(expires_at);
    }
    let mut sweep_until = |end: i64, state: &mut State| {
        let mut steps = 0;
        while let Some(now) = sweeper.wake_at.filter(|time| *time < end) {
            sweeper.sweep(&mut stored.entries, state, now).unwrap();
            stored.save(state);
            stored.trim(50_000);
            *state = state_of(all(state));
            steps += 1;
        }
        steps
    };
    assert!(sweep_until(100_000, &mut state) > 1);
    let mut left = ProcessorState::open(&state).unwrap();
    let keys = (0..400).map(|number| number.to_string()).chain(["large".to_owned()]);
    assert_eq!(keys.map(|key| values(&mut left, &state, &map, &key).len()).sum::<usize>(), 3000);
    sweep_until(i64::MAX, &mut state);
    assert_eq!(all(&state), []);
}
