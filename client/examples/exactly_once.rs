//! Copies the topic `words` to `loud-words` in capitals, exactly once. Run as many as you like, and kill any of them.
//!
//! ```sh
//! echo hello | logmill produce words --format lines
//! cargo run -p logmill-client --example exactly_once
//! logmill consume loud-words
//! ```

use logmill_client::{Client, ConsumerOptions, ErrorKind, NewRecord, NewTopic, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::new(&std::env::var("LOGMILL_SERVER").unwrap_or("127.0.0.1:7450".to_owned()))?;
    match client.create_topic(NewTopic::new("loud-words")).await {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        created => created?,
    }

    // With `.follow()` it would wait for more.
    let mut consumer = client.group_consumer("shouting", &["words"], ConsumerOptions::default()).await?;
    while let Some(fetched) = consumer.next().await? {
        for record in fetched.records() {
            let loud = record.value().unwrap_or_default().to_ascii_uppercase();
            consumer.output("loud-words", NewRecord::new(&loud)).await?;
        }
        match consumer.commit().await {
            Ok(()) => println!("copied {} from {}", fetched.records().count(), fetched.topic()),
            Err(error) if error.kind() == ErrorKind::Fenced => println!("another member has taken over"),
            Err(error) => return Err(error),
        }
    }
    consumer.leave().await
}
