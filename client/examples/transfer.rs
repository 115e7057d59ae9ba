//! Writes each side of a transfer to its own topic, in one transaction, and shows that an aborted one is never read.
//!
//! ```sh
//! cargo run -p logmill-client --example transfer
//! ```

use std::time::Duration;

use logmill_client::{Client, ConsumerOptions, ErrorKind, NewRecord, NewTopic, Result};

const TOPICS: [&str; 2] = ["debits", "credits"];

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::new(&std::env::var("LOGMILL_SERVER").unwrap_or("127.0.0.1:7450".to_owned()))?;
    for topic in TOPICS {
        client.create_topic(NewTopic::new(topic)).await.or_else(|error| match error.kind() {
            ErrorKind::AlreadyExists => Ok(()),
            _ => Err(error),
        })?;
    }

    let mut producer = client.transactional_producer("teller", Duration::from_secs(60)).await?;
    producer.send("debits", NewRecord::new(b"999")).await?;
    producer.flush().await?;
    producer.abort().await?;

    producer.send("debits", NewRecord::new(b"30")).await?;
    producer.send("credits", NewRecord::new(b"30")).await?;
    producer.commit().await?;

    for topic in TOPICS {
        let mut consumer = client.consumer(topic, ConsumerOptions::default()).await?;
        while let Some(fetched) = consumer.next().await? {
            for record in fetched.records() {
                println!("{topic}: {}", String::from_utf8_lossy(record.value().unwrap_or_default()));
            }
        }
    }
    Ok(())
}
