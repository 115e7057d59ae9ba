use std::pin::pin;

use futures::FutureExt;

use super::MemoryPool;

const MIB: usize = 1 << 20;

#[test]
fn accounts_share_the_pool_and_each_keeps_an_eighth_of_its_ceiling() {
    let pool = MemoryPool::new(100);
    let (first, second) = (pool.account("first", 96), pool.account("second", 80));
    assert!(first.try_reserve(91).is_none());
    let held = first.try_reserve(90).unwrap();
    assert!(second.try_reserve(11).is_none());
    assert!(second.try_reserve(10).is_some());
    drop(held);
    assert!(second.try_reserve(81).is_none());
    assert!(second.try_reserve(80).is_some());
}

#[test]
fn a_request_over_the_ceiling_waits_for_an_empty_account_and_nobody_overtakes_it() {
    let account = MemoryPool::new(100).account("only", 50);
    let held = account.force(10);
    let (mut large, mut small) = (pin!(account.reserve(70)), pin!(account.reserve(1)));
    assert!(held.contended().now_or_never().is_none());
    assert!((&mut large).now_or_never().is_none() && (&mut small).now_or_never().is_none());
    assert!(held.contended().now_or_never().is_some());
    drop(held);
    let large = large.now_or_never().unwrap();
    assert!((&mut small).now_or_never().is_none());
    drop(large);
    assert_eq!(small.now_or_never().unwrap().bytes(), 1);
    assert_eq!(account.reserved(), 0);
}

#[test]
fn measured_memory_holds_back_only_the_requests_that_can_wait() {
    let pool = MemoryPool::new(100);
    let account = pool.account("only", 80);
    let _held = account.force(10);
    pool.note_resident(90);
    let mut waiting = pin!(account.reserve(30));
    assert!((&mut waiting).now_or_never().is_none());
    assert!(account.try_reserve(30).is_some());
    pool.note_resident(10);
    assert!(waiting.now_or_never().is_some());
}

#[test]
fn caches_share_by_use_and_give_way_to_reservations() {
    let pool = MemoryPool::new(120 * MIB);
    let _empty: Vec<_> = (0..1000).map(|_| pool.cache_share(usize::MAX)).collect();
    let [mut busy, mut other] = [0; 2].map(|_| pool.cache_share(usize::MAX));
    assert_eq!(busy.report(MIB), 40 * MIB);
    assert_eq!(other.report(1024), 40 * MIB - 1024);
    assert_eq!(other.report(MIB), 20 * MIB);

    let mut wanted = pin!(other.wanted());
    assert!((&mut wanted).now_or_never().is_none());
    busy.report(11 * MIB);
    assert!(wanted.now_or_never().is_some());

    drop(other);
    let _query = pool.account("queries", 100 * MIB).force(90 * MIB);
    assert_eq!((busy.report(11 * MIB), pool.block_cache_bytes()), (20 * MIB, 10 * MIB));
}
