//! The `logmill serve` command.

use std::io::IsTerminal;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use logmill_client::Result;
use logmill_connectors::SinkEngine;
use logmill_functions::{FunctionEngine, Natives};
use logmill_server::{Node, NodeOptions};
use logmill_service::Engines;
use logmill_sql::SqlEngine;
use logmill_storage::ObjectStorage;
use logmill_wasm::WasmSandbox;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::failure::{Failure, Outcome};
use crate::settings::{LogFormat, Settings};

pub async fn start_node(options: NodeOptions, natives: Natives) -> Result<Node> {
    let sandbox = Arc::new(WasmSandbox::new(options.memory.sandbox()));
    let storage = Arc::new(ObjectStorage(options.reach.clone()));
    let (reach, memory) = (options.reach.clone(), options.memory.sink_files());
    let sinks = Arc::new(SinkEngine::new(storage.clone(), reach, memory, logmill_sql::table_rows));
    let sql = SqlEngine::new(&options.memory.queries()).with_sandbox(sandbox.clone()).with_sinks(sinks.clone());
    let sql = Arc::new(sql.with_spill_folder(options.data_dir.join(logmill_server::SPILL_FOLDER)));
    let functions = Arc::new(FunctionEngine::new(sandbox, natives));
    let engines =
        Engines { queries: sql.clone(), jobs: vec![sql, functions.clone(), sinks], deployer: Some(functions), storage };
    Node::start(options, engines).await
}

/// Resolves at the first SIGTERM or SIGINT from now on.
pub fn stop_signal() -> Outcome<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).map_err(|cause| Failure::new(format!("cannot handle signals: {cause}")));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub async fn run(settings: Settings, natives: Natives) -> Outcome {
    let (started, (mut options, log_format)) = (Instant::now(), settings.options()?);
    options.memory.is_whole_process = true;
    if options.memory.is_small() {
        // The allocator usually keeps freed pages for a second, in which large records can leave hundreds of MiB.
        const PURGE_DELAY_MS: std::ffi::c_long = 10;
        mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS);
    }
    let filter = EnvFilter::try_from_env("LOGMILL_LOG").unwrap_or_else(|_| EnvFilter::new("logmill=info"));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).log_internal_errors(false);
    match log_format {
        LogFormat::Text => log.with_target(false).with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }

    let mut stop = pin!(stop_signal()?);
    let data_dir = options.data_dir.clone();
    let node = tokio::select! {
        node = start_node(options, natives) => node?,
        // The node may be waiting for other nodes. Stopping here is as safe as a crash.
        () = &mut stop => return Ok(()),
    };
    let elapsed = started.elapsed().as_millis();
    tracing::info!("ready on {} after {elapsed} ms, with data in {}", node.address(), data_dir.display());
    tokio::select! {
        () = stop => tracing::info!("stopping"),
        () = node.failed() => {}
    }
    Ok(node.close().await?)
}
