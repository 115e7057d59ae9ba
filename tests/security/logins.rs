//! Passwords, what ends a login, and the audit topic.

use kafka_protocol::ResponseError::{IllegalSaslState, SaslAuthenticationFailed};
use kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};
use logmill_client::{ConsumerOptions, ErrorKind, NewRecord, UserChange};
use tokio::io::AsyncReadExt;

use super::kafka::log_in;
use super::{PASSWORD, Secured};
use crate::kafka::raw::Connection;
use crate::support::{eventually, logmill};

#[tokio::test]
async fn the_commands_make_a_user_who_can_do_only_what_is_allowed_and_all_is_audited() {
    let mut it = Secured::start("").await;
    it.node.feed(&["user", "create", "app"], format!("\u{feff}{PASSWORD}  \r\n \r\n"));
    it.node.refuses(&["user", "create", "app"], PASSWORD, "already exists");
    it.node.refuses(&["user", "create", "other"], "short", "from 8 to 256 bytes");
    it.node.say("acl create --allow-principal app --operation create,read --topic shop. --prefix");
    it.node.run(&["sql", "CREATE SECRET token AS 'hunter2'"]);
    let attempt = |password: &str, line: &str| {
        let mut command = logmill(["--user", "app", "--server", &it.node.address, "--tls-ca"]);
        let output = command.arg(it.certs.path("ca")).args(line.split(' ')).env("LOGMILL_PASSWORD", password).output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    };
    assert!(attempt(PASSWORD, "topic create shop.orders").starts_with("created"));
    let refusal = attempt(PASSWORD, "topic delete shop.orders");
    assert!(refusal.contains("acl create --allow-principal app --operation delete --topic shop.orders"), "{refusal}");
    assert!(attempt("wrong horse", "topic list").contains("name or password is wrong"));

    let wanted = [
        ("login", "admin", "by certificate"),
        ("change", "admin", "set the password of user `app`"),
        ("change", "admin", "allow read on topic `shop.…`"),
        ("change", "admin", "set secret `token`"),
        ("login", "app", "by password"),
        ("change", "app", "create topic `shop.orders`"),
        ("refusal", "app", "may not delete topic `shop.orders`"),
        ("refusal", "app", "password is wrong"),
    ];
    let audit = eventually("all is in the audit topic", async || {
        let lines = it.node.attempt(&["consume", "_logmill.audit"], "").stdout;
        let events: Vec<_> = lines.lines().map(crate::support::json).collect();
        let is_there = |(event, user, what): &(&str, &str, &str)| {
            events
                .iter()
                .any(|it| it["event"] == *event && it["user"] == *user && it["what"].to_string().contains(what))
        };
        wanted.iter().all(is_there).then_some(lines)
    });
    let told = audit.await + &it.node.log();
    assert!(!told.contains("horse") && !told.contains("hunter2"), "{told}");
    it.node.refuses(&["produce", "_logmill.audit"], "{}", "only the nodes write");
    it.node.refuses(&["topic", "delete", "_logmill.audit"], "", "only the nodes write");

    it.node.kill_and_resume();
    assert_eq!(it.client(Some("app")).topics().await.unwrap().len(), 1);
    it.node.say("acl delete --allow-principal app --operation create,read --topic shop. --prefix");
    assert_eq!((it.node.objects(&["acl", "list"]).len(), it.node.objects(&["user", "list"]).len()), (0, 1));
}

#[tokio::test]
async fn open_connections_lose_a_revoked_right_and_a_changed_password() {
    let it = Secured::start("").await;
    it.node.feed(&["produce", "t"], "{}");
    let client = it.add_user("app", "read topic t, write topic t").await;
    let (producer, mut kafka) = (client.producer("t").await.unwrap(), it.kafka(Some("app")).await);
    let mut consumer = client.consumer("t", ConsumerOptions::default().follow()).await.unwrap();
    consumer.next().await.unwrap().unwrap();

    it.revoke("app", "read topic t").await;
    producer.send(NewRecord::new(b"secret")).await.unwrap().await.unwrap();
    assert_eq!(consumer.next().await.err().unwrap().kind(), ErrorKind::Forbidden);

    kafka.call(9, &MetadataRequest::default()).await.unwrap();
    it.admin.alter_user(UserChange::new("app").password("another one")).await.unwrap();
    let sent = producer.send(NewRecord::new(b"late")).await.unwrap().await;
    assert_eq!(
        [sent.err(), client.topics().await.err()].map(|error| error.unwrap().kind()),
        [ErrorKind::Unauthenticated; 2]
    );
    assert!(kafka.call(9, &MetadataRequest::default()).await.is_err());
}

#[tokio::test]
async fn a_stranger_has_one_try_and_little_time() {
    let it = Secured::start("").await;
    it.add_user("app", "").await;
    let (mut idle, quic) = (it.kafka(None).await, it.quic(None).await);
    let (mut silent, mut welcome) =
        (tokio::net::TcpStream::connect(&it.node.address).await.unwrap(), it.kafka(Some("app")).await);
    for token in
        ["\0app\0wrong horse", "\0absent\0correct horse", "admin\0app\0correct horse", "\0admin\0", "", "\0*\0"]
    {
        let mut connection = it.kafka(None).await;
        assert_eq!(log_in(&mut connection, token.to_owned()).await, Err(SaslAuthenticationFailed), "{token:?}");
        assert_eq!(log_in(&mut connection, format!("\0app\0{PASSWORD}")).await, Err(IllegalSaslState));
        assert!(connection.call(9, &MetadataRequest::default()).await.is_err());
    }
    assert!(Connection::open(&it.node).await.call(3, &ApiVersionsRequest::default()).await.is_err(), "without TLS");

    assert!(idle.receive_frame().await.is_err());
    assert_eq!(silent.read(&mut [0]).await.unwrap(), 0);
    assert!(quic.closed().await.to_string().contains("wants a login"));
    welcome.call(9, &MetadataRequest::default()).await.unwrap();
}
