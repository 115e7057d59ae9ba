//! `logmill export` and `logmill import`.

use logmill_client::Client;

use super::operate::absolute;
use crate::failure::Outcome;
use crate::output::{Progress, harmless, note};

#[derive(clap::Args)]
pub struct Args {
    /// A folder that the nodes see, or s3://BUCKET/PATH
    #[arg(value_parser = absolute)]
    url: String,
}

pub async fn run(client: &Client, Args { url }: Args, is_export: bool) -> Outcome {
    let mut progress = Progress::start();
    let show = |text: &str| progress.show(|| text.to_owned());
    let report = if is_export { client.export(&url, show).await } else { client.import(&url, show).await }?;
    drop(progress);
    note(harmless(&report));
    Ok(())
}
