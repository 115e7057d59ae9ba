//! The opening of a connection, the login, and the limits of a session.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::client::{Node, framed, message, start_up};
use crate::{Opening, read_opening};

const V3: u32 = 3 << 16;
const ASKS_FOR_TLS: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
const ASKS_FOR_GSSAPI: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 48];
const ACCEPTED: &str = r"R(\x00\x00\x00\x00)";

async fn answers_to(version: u32, parameters: &str) -> String {
    let (mut client, _) = Node::new().open();
    client.write(&start_up(version, parameters)).await;
    client.answers().await
}

#[tokio::test]
async fn a_node_without_tls_declines_encryption_and_goes_on() {
    let (mut client, _) = Node::new().open();
    for request in [ASKS_FOR_GSSAPI, ASKS_FOR_TLS] {
        client.write(&request).await;
        assert_eq!(client.stream.read_u8().await.unwrap(), b'N');
    }
    assert_eq!(client.started().await.key.len(), 8);
}

#[tokio::test]
async fn bytes_after_a_request_for_tls_are_left_for_the_handshake() {
    let (mut near, mut far) = tokio::io::duplex(4096);
    near.write_all(&[&ASKS_FOR_TLS[..], b"early"].concat()).await.unwrap();
    assert!(matches!(read_opening(&mut far, true).await, Ok(Opening::Tls)));
    assert_eq!(near.read_u8().await.unwrap(), b'S');
    drop(near);
    let mut rest = String::new();
    far.read_to_string(&mut rest).await.unwrap();
    assert_eq!(rest, "early");
}

#[tokio::test]
async fn a_newer_protocol_is_negotiated_down_and_an_older_one_is_refused() {
    let answers = answers_to(V3 + 2, "user|u|_pq_.x|1").await;
    assert!(answers.starts_with(&format!(r"v(\x00\x03\x00\x00\x00\x00\x00\x01_pq_.x\x00) {ACCEPTED}")), "{answers}");
    assert_eq!(answers_to(2 << 16, "user|u").await, "E(0A000)");
}

#[tokio::test]
async fn the_start_up_message_sets_what_can_truthfully_be_set() {
    let given = r"user|u|TimeZone|Asia/Tokyo|client_encoding|'utf-8'|options|-c application_name=a\ b --jit=on";
    let answers = answers_to(V3, given).await;
    for reported in ["S(TimeZone,UTC)", "S(client_encoding,UTF8)", "S(application_name,a b)", "K Z(I)"] {
        assert!(answers.contains(reported), "{answers}");
    }
    for (given, state) in [("client_encoding|LATIN1", "0A000"), ("database|other", "3D000"), ("options|x", "42601")] {
        assert_eq!(answers_to(V3, &format!("user|u|{given}")).await, format!("{ACCEPTED} E({state})"));
    }
    assert_eq!(answers_to(V3, "database|logmill").await, "E(28000)");
    assert_eq!(answers_to(V3, "user|plain").await, "E(28000)");
}

#[tokio::test]
async fn a_login_by_scram_must_come_before_anything_else() {
    let first = message(r"p SCRAM-SHA-256\0\0\0\0\x05first");
    let asked = r"R(\x00\x00\x00\nSCRAM-SHA-256\x00\x00)";
    let challenged = format!(r"{asked} R(\x00\x00\x00\x0bchallenge for secured after first)");
    let cases = [
        (
            [first.clone(), message("p proof")].concat(),
            format!(r"{challenged} R(\x00\x00\x00\x0csignature) {ACCEPTED}"),
        ),
        ([first, message("p guess")].concat(), format!("{challenged} E(28P01)")),
        (message("Q SELECT n FROM numbers"), format!("{asked} E(08P01)")),
        (b"p\0\0\x27\x11".to_vec(), format!("{asked} E(54000)")),
    ];
    for (sent, wanted) in cases {
        let (mut client, _) = Node::new().open();
        client.write(&[start_up(V3, "user|secured"), sent].concat()).await;
        let answers = client.answers().await;
        assert_eq!(answers.split(" S(").next(), Some(&*wanted));
    }
}

#[tokio::test]
async fn what_logmill_cannot_do_is_refused() {
    let mut client = Node::new().connect().await;
    let statements = [
        "BEGIN ISOLATION LEVEL SERIALIZABLE",
        "SET default_transaction_isolation = 'repeatable read'",
        "SET TIME ZONE 'Europe/Paris'",
        "SET TIME ZONE -5",
        "SET standard_conforming_strings = off",
        "SET search_path = other",
        "SET ROLE other",
        "DECLARE c SCROLL CURSOR FOR SELECT n FROM numbers",
        "COPY t FROM '/some/file'",
    ];
    for statement in statements {
        assert_eq!(client.ask(&[&format!("Q {statement}")]).await, "E(0A000) Z(I)", "{statement}");
    }
    assert_eq!(client.ask(&["Q FETCH BACKWARD 1 FROM c"]).await, "E(55000) Z(I)");
    assert!(client.ask(&["Q COPY t FROM STDIN", r"d \\.\na\tb\n", "c"]).await.ends_with("E(22P04) Z(I)"));
}

#[tokio::test]
async fn a_malformed_message_is_an_error_and_a_huge_one_ends_the_session() {
    let mut client = Node::new().connect().await;
    let cases: [(u8, &[u8], &str); _] = [
        (b'Q', b"SELECT n FROM numbers\0 WHERE n > 4\0", "08P01"),
        (b'Q', b"SELECT n FROM numbers", "08P01"),
        (b'Q', b"SELECT '\xff'\0", "22021"),
        (b'B', b"\0\0\0\0\xff\xff", "08P01"),
    ];
    for (tag, body, state) in cases {
        client.write(&framed(tag, body)).await;
        assert_eq!(client.ask(if tag == b'Q' { &[] } else { &["S"] }).await, format!("E({state}) Z(I)"));
    }
    assert_eq!(client.ask(&["Q SHOW TABLES"]).await, "E(42P01) Z(I)");
    assert_eq!(client.error, r"SERROR|VERROR|C42P01|Mno\\0table|Hcreate it");
    client.write(b"Q\x01\0\0\x01").await;
    assert_eq!(client.answers().await, "E(54000)");
}

#[tokio::test]
async fn a_session_has_a_limit_on_its_portals_and_returns_their_memory() {
    let node = Node::new();
    let mut client = node.connect().await;
    client.ask(&["Q BEGIN"]).await;
    client.ask(&["P s|SELECT n FROM numbers", "S"]).await;
    for number in 0..1000 {
        assert_eq!(client.ask(&[&format!("B p{number}|s"), "S"]).await, "2 Z(T)");
    }
    assert_eq!(client.ask(&["B more|s", "S"]).await, "E(54000) Z(E)");
    assert!(node.gateway.prepared.reserved() > 1 << 20);
    client.ask(&["Q ROLLBACK; DEALLOCATE ALL"]).await;
    assert_eq!(node.gateway.prepared.reserved(), 0);
}

#[tokio::test]
async fn a_large_message_is_taken_and_returns_its_memory() {
    let (node, value) = (Node::new(), "v".repeat(300_000));
    let mut client = node.connect().await;
    let answers = client.ask(&["P |INSERT INTO t VALUES ($1, $2)", &format!("B ||{value},b"), "E", "S"]).await;
    assert_eq!(answers, "1 2 C(INSERT 0 1) Z(I)");
    assert_eq!(node.engine.rows.lock()[0][0], Some(value));
    assert_eq!(node.gateway.messages.reserved(), 0);
}
