//! What PostgreSQL has no answer for: subscriptions, interrupts, and writes that commit early.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::client::Node;

const NUMBERS: &str = "T(n:23:4:-1:0)";

#[tokio::test]
async fn a_subscription_sends_each_row_as_it_comes_until_it_is_cancelled() {
    let node = Node::new();
    let mut client = node.connect().await;
    client.send(&["Q SUBSCRIBE v"]).await;
    for wanted in [NUMBERS, "D(1)", "D(2)"] {
        assert_eq!(client.next().await.unwrap(), wanted);
    }
    let mut wrong = client.key.clone();
    wrong[7] ^= 1;
    node.cancel(&wrong).await;
    for change in [7, 8] {
        node.engine.changes.send(change).unwrap();
        assert_eq!(client.next().await.unwrap(), format!("D({change})"));
    }
    node.cancel(&client.key).await;
    assert_eq!(client.answers().await, "E(57014) Z(I)");
    node.engine.until_endless(0).await;
    // A request that comes between two statements does not stop the next.
    node.cancel(&client.key).await;
    assert!(client.ask(&["Q SELECT n FROM numbers"]).await.ends_with("C(SELECT 5) Z(I)"));
}

#[tokio::test]
async fn copy_refuses_a_header_that_has_the_columns_in_another_order() {
    let mut client = Node::new().connect().await;
    let answers = client.ask(&["Q COPY t FROM STDIN (FORMAT csv, HEADER)", r"d b,a\nx,y\n", "c"]).await;
    assert!(answers.ends_with("E(22P04) Z(I)"), "{answers}");
}

#[tokio::test]
async fn fetching_from_a_subscription_returns_what_is_there() {
    let node = Node::new();
    let mut client = node.connect().await;
    client.ask(&["Q BEGIN; DECLARE c CURSOR FOR SUBSCRIBE v"]).await;
    assert_eq!(client.ask(&["Q FETCH 100 c"]).await, format!("{NUMBERS} D(1) D(2) C(FETCH 2) Z(T)"));
    node.engine.changes.send(3).unwrap();
    assert_eq!(client.ask(&["Q FETCH ALL c"]).await, format!("{NUMBERS} D(3) C(FETCH 1) Z(T)"));
    assert_eq!(client.ask(&["P |SUBSCRIBE v", "B |", "E |100", "S"]).await, "1 2 D(1) D(2) s Z(T)");
    client.ask(&["Q COMMIT"]).await;
    node.engine.until_endless(0).await;
    client.send(&["Q COPY (SUBSCRIBE v) TO STDOUT"]).await;
    assert!(client.next().await.unwrap().starts_with('H'));
    assert_eq!(client.next().await.unwrap(), r"d(1\n)");
}

#[tokio::test]
async fn a_statement_stops_when_it_is_cancelled_or_its_client_leaves() {
    let node = Node::new();
    let statements =
        ["SELECT n FROM stalled", "WAIT stalled", "DECLARE c CURSOR FOR SELECT n FROM unending; MOVE ALL c"];
    for statement in statements {
        let mut client = node.connect().await;
        client.send(&[&format!("Q {statement}")]).await;
        node.engine.until_endless(1).await;
        node.cancel(&client.key).await;
        assert!(client.answers().await.ends_with("E(57014) Z(I)"));
        node.engine.until_endless(0).await;
    }
    for statement in statements.into_iter().chain(["SUBSCRIBE v", "SELECT n FROM unending"]) {
        let mut client = node.connect().await;
        client.send(&[&format!("Q {statement}")]).await;
        node.engine.until_endless(1).await;
        drop(client);
        node.engine.until_endless(0).await;
    }
}

#[tokio::test]
async fn the_nodes_timeout_spares_a_subscription_and_the_sessions_does_not() {
    let node = Node::with_timeout(Duration::from_millis(20));
    let (mut subscriber, mut client) = (node.connect().await, node.connect().await);
    subscriber.send(&["Q SUBSCRIBE v"]).await;
    node.engine.until_endless(1).await;
    assert_eq!(client.ask(&["Q SELECT n FROM stalled"]).await, format!("{NUMBERS} E(57014) Z(I)"));
    assert!(client.error.contains("--query-timeout"));
    assert_eq!(client.ask(&["Q SET statement_timeout = 30; WAIT stalled"]).await, "C(SET) E(57014) Z(I)");
    assert!(client.error.contains("statement_timeout"));
    assert_eq!(client.ask(&["Q DELETE FROM stalled"]).await, "E(40003) Z(I)");
    assert_eq!(client.ask(&["Q BEGIN; DELETE FROM stalled"]).await, "C(BEGIN) E(57014) Z(E)");
    assert_eq!(*node.engine.endless.borrow(), 1);
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_up_its_query_until_the_timeout() {
    let node = Node::with_timeout(Duration::from_millis(500));
    let mut client = node.connect().await;
    client.send(&["Q SELECT n FROM unending"]).await;
    node.engine.until_endless(1).await;
    node.engine.until_endless(0).await;
    assert!(node.engine.chunks_pulled.load(Ordering::SeqCst) <= 6);
    assert!(client.answers().await.ends_with(") E(57014) Z(I)"));
}

#[tokio::test]
async fn an_error_says_when_earlier_statements_were_committed() {
    let node = Node::new();
    let mut client = node.connect().await;
    let answers = client.ask(&["Q INSERT INTO t VALUES ('x', 'y'); CREATE TABLE u; SELECT * FROM missing"]).await;
    assert_eq!(answers, "C(INSERT 0 1) N(00000) C(CREATE TABLE) E(42P01) Z(I)");
    assert!(client.error.contains("|DEarlier statements"), "{}", client.error);
    client.ask(&["Q SELECT * FROM missing"]).await;
    assert!(!client.error.contains("|D"));
    assert!(client.ask(&["Q BEGIN; CREATE TABLE u; ROLLBACK"]).await.ends_with("N(01000) C(ROLLBACK) Z(I)"));
}

#[tokio::test]
async fn a_commit_that_fails_ends_the_transaction() {
    let node = Node::new();
    let mut client = node.connect().await;
    let answers = client.ask(&["P i|INSERT INTO t VALUES ($1, $2)", "B |i|conflict,b", "E", "S"]).await;
    assert_eq!(answers, "1 2 C(INSERT 0 1) E(40001) Z(I)");
    client.ask(&["Q BEGIN"]).await;
    client.ask(&["B |i|conflict,b", "E", "S"]).await;
    assert_eq!(client.ask(&["Q COMMIT"]).await, "E(40001) Z(I)");
    assert!(client.ask(&["Q COPY t FROM STDIN", r"d conflict\tb\n", "c"]).await.ends_with(r"\x00) E(40001) Z(I)"));
    assert!(node.engine.rows.lock().is_empty());
}

#[tokio::test]
async fn a_statement_is_planned_again_only_for_a_numeric_of_another_scale() {
    let node = Node::new();
    let mut client = node.connect().await;
    client.ask(&["P n|SELECT $1, its_type FROM echo|1700", "P i|SELECT $1, its_type FROM echo|21", "S"]).await;
    let cases = [
        ("i|7", "7,SmallInt", 2),
        ("n|1.005", "1.005,Decimal { precision: 18, scale: 3 }", 3),
        ("n|22.125", "22.125,Decimal { precision: 18, scale: 3 }", 3),
    ];
    for (bound, row, prepares) in cases {
        assert_eq!(client.ask(&[&format!("B |{bound}"), "E", "S"]).await, format!("2 D({row}) C(SELECT 1) Z(I)"));
        assert_eq!(node.engine.prepares.load(Ordering::SeqCst), prepares);
    }
}

#[tokio::test]
async fn a_catalog_query_gives_a_regclass_as_a_name_in_text_and_as_an_id_in_binary() {
    let mut client = Node::new().connect().await;
    let query = "P |SELECT oid::regclass, oid::regclass, oid FROM pg_catalog.pg_class WHERE relname = $1";
    let answers = client.ask(&[query, "B ||t||0,1,1", "E", "S"]).await;
    let row =
        answers.strip_prefix("1 2 D(t,").and_then(|rest| rest.strip_suffix(") C(SELECT 1) Z(I)")).expect(&answers);
    let id = &row[..row.len() / 2];
    assert_eq!(row, format!("{id},{id}"));
}

#[tokio::test]
async fn a_panic_ends_only_its_own_session() {
    let node = Node::new();
    let (mut client, mut other) = (node.connect().await, node.connect().await);
    assert_eq!(client.ask(&["Q SELECT n FROM panicking"]).await, format!("{NUMBERS} E(XX000)"));
    assert!(other.ask(&["Q SELECT n FROM numbers"]).await.ends_with("C(SELECT 5) Z(I)"));
}

#[tokio::test]
async fn a_node_that_is_stopping_ends_idle_sessions_and_subscriptions() {
    let node = Node::new();
    let (mut idle, mut subscriber) = (node.connect().await, node.connect().await);
    subscriber.send(&["Q SUBSCRIBE v"]).await;
    node.engine.until_endless(1).await;
    node.gateway.end_sessions().await;
    assert_eq!(idle.answers().await, "E(57P01)");
    assert!(subscriber.answers().await.ends_with("E(57P01)"));
}
