//! Replays `transcripts.txt`, whose answers are those of PostgreSQL 15.
//!
//! To record the answers again, set `LOGMILL_RECORD_POSTGRES` to the address of a server in UTC that trusts the user
//! `postgres` and has a scratch database `logmill`.

use tokio::net::TcpStream;

use super::client::{Client, Node, message};

pub const TRANSCRIPTS: &str = include_str!("transcripts.txt");

const TABLES: &str = "Q DROP TABLE IF EXISTS t, numbers; CREATE TABLE t (a text, b text); \
    CREATE TABLE numbers AS SELECT generate_series(1, 5) AS n";

pub fn sent(transcript: &str) -> impl Iterator<Item = &str> {
    transcript.lines().filter_map(|line| line.strip_prefix("> "))
}

/// Sends all of a transcript's messages at once, and returns the transcript with this server's answers.
async fn replay(mut client: Client, transcript: &str) -> String {
    client.write(&sent(transcript).chain(["X"]).flat_map(message).collect::<Vec<_>>()).await;
    let mut lines = Vec::from_iter(transcript.lines().filter(|line| !line.starts_with('<')).map(str::to_owned));
    loop {
        match client.answers().await {
            answers if answers.is_empty() => return lines.join("\n"),
            answers => lines.push(format!("< {answers}")),
        }
    }
}

#[tokio::test]
async fn the_gateway_answers_as_postgresql_does() {
    let mut transcripts = Vec::from_iter(TRANSCRIPTS.trim_end().split("\n\n").map(str::to_owned));
    if let Ok(address) = std::env::var("LOGMILL_RECORD_POSTGRES") {
        for transcript in &mut transcripts {
            let mut client = Client::new(Box::new(TcpStream::connect(&address).await.unwrap())).started().await;
            assert!(client.ask(&[TABLES]).await.ends_with("C(SELECT 5) Z(I)"));
            *transcript = replay(client, transcript).await;
        }
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/tests/transcripts.txt");
        std::fs::write(path, transcripts.join("\n\n") + "\n").unwrap();
    }
    let mut differences = Vec::new();
    for transcript in transcripts {
        let replayed = replay(Node::new().connect().await, &transcript).await;
        if replayed != transcript {
            differences.push(format!("PostgreSQL:\n{transcript}\nThe gateway:\n{replayed}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}
