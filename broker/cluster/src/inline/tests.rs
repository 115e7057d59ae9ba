use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::ThreadId;

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::{CHAIN_POLLS, Chain, Priority, QUICK, QUICK_POLLS_IN_A_ROW, inline};

/// Starts a task that notes its name and its thread for each message, and returns once it has had its first poll.
async fn start(name: &'static str, priority: Priority, notes: &Notes) -> mpsc::UnboundedSender<()> {
    let ((sender, mut messages), (began, has_begun), notes) =
        (mpsc::unbounded_channel(), oneshot::channel(), notes.clone());
    tokio::spawn(inline(priority, async move {
        let _ = began.send(());
        while messages.recv().await.is_some() {
            notes.send((name, std::thread::current().id())).unwrap();
        }
    }));
    has_begun.await.unwrap();
    sender
}

type Notes = mpsc::UnboundedSender<(&'static str, ThreadId)>;

/// Wakes tasks in a chain on a new thread, and returns that thread. Tokio, on the test's own thread, waits meanwhile.
fn chain_elsewhere(wake: impl FnOnce() + Send, runs: bool) -> ThreadId {
    let runtime = Handle::current();
    let run = move || {
        let chain = Chain::begin().unwrap();
        wake();
        runs.then(|| chain.run_on(&runtime));
        std::thread::current().id()
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_chain_polls_the_tasks_that_it_wakes_with_jobs_last_and_gives_tokio_those_that_it_does_not() {
    let (notes, mut noted) = mpsc::unbounded_channel();
    let (job, raft) = (start("job", Priority::Low, &notes).await, start("raft", Priority::High, &notes).await);
    let wake = || [&job, &raft].iter().for_each(|task| task.send(()).unwrap());

    let other = chain_elsewhere(wake, true);
    assert_eq!([noted.try_recv().unwrap(), noted.try_recv().unwrap()], [("raft", other), ("job", other)]);

    chain_elsewhere(wake, false);
    let own = std::thread::current().id();
    assert_eq!([noted.recv().await.unwrap(), noted.recv().await.unwrap()], [("raft", own), ("job", own)]);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_is_always_ready_cannot_keep_a_chain_and_still_ends() {
    let (polls, (go, waits)) = (Arc::new(AtomicUsize::new(0)), oneshot::channel());
    let counted = polls.clone();
    let task = tokio::spawn(inline(Priority::High, async move {
        waits.await.unwrap();
        while counted.fetch_add(1, Ordering::Relaxed) < 1000 {
            tokio::task::yield_now().await;
        }
        7
    }));
    tokio::task::yield_now().await;
    chain_elsewhere(|| go.send(()).unwrap(), true);
    assert_eq!(polls.load(Ordering::Relaxed), CHAIN_POLLS);
    assert_eq!(task.await.unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_chain_reaches_the_owner_of_the_task_and_spares_the_thread() {
    let (go, waits) = oneshot::channel::<()>();
    let task = tokio::spawn(inline(Priority::High, async { assert!(waits.await.is_ok(), "planted") }));
    tokio::task::yield_now().await;
    chain_elsewhere(|| drop(go), true);
    assert!(task.await.unwrap_err().is_panic());
}

#[tokio::test]
async fn a_task_with_a_slow_poll_among_its_quick_ones_stays_out_of_chains() {
    let ((pauses, mut asked), (notes, mut noted)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    tokio::spawn(inline(Priority::Low, async move {
        while let Some(pause) = asked.recv().await {
            std::thread::sleep(pause);
            notes.send(std::thread::current().id()).unwrap();
        }
    }));
    pauses.send(QUICK).unwrap();
    noted.recv().await.unwrap();
    for _ in 0..QUICK_POLLS_IN_A_ROW {
        chain_elsewhere(|| pauses.send(Default::default()).unwrap(), true);
        assert_eq!(noted.recv().await.unwrap(), std::thread::current().id());
    }
}

#[tokio::test]
async fn aborting_the_owner_drops_the_work() {
    let (held, released) = oneshot::channel::<()>();
    let (_sender, waits) = oneshot::channel::<()>();
    let task = tokio::spawn(inline(Priority::High, async move { drop((waits.await, held)) }));
    tokio::task::yield_now().await;
    task.abort();
    assert!(released.await.is_err());
}

/// A lost wake-up would leave a task waiting for ever.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_wake_up_is_lost_when_several_threads_chain_the_same_task() {
    let (requests, mut received) = mpsc::channel::<oneshot::Sender<()>>(2);
    let server = tokio::spawn(inline(Priority::High, async move {
        let mut count = 0;
        while let Some(reply) = received.recv().await {
            count += 1;
            reply.send(()).unwrap();
        }
        count
    }));
    for _ in 0..8 {
        let requests = requests.clone();
        tokio::spawn(inline(Priority::Low, async move {
            for _ in 0..2000 {
                let (reply, replied) = oneshot::channel();
                requests.send(reply).await.unwrap();
                super::run_woken();
                replied.await.unwrap();
            }
        }));
    }
    drop(requests);
    assert_eq!(server.await.unwrap(), 16_000);
}
