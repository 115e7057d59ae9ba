//! Embeds a Logmill node in another program.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::ExitCode;

use clap::Parser;
use logmill_client::{Error, Result};
use logmill_functions::Natives;
use logmill_processor::Processor;

use crate::commands::serve::start_node;
use crate::settings::Settings;

/// Logmill with processors built in. They run as they would in Wasm, but with no sandbox and no budgets.
///
/// The embedding program gets Logmill's global allocator, and so cannot declare its own.
#[derive(Clone, Default)]
pub struct Embedded(Natives);

/// A node that is serving.
pub struct Node(logmill_server::Node);

impl Embedded {
    /// Creates an instance with no processors.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a processor, which `logmill job create --native NAME` can then run. Every node of a cluster needs it.
    pub fn processor<P: Processor>(mut self, name: &str) -> Self {
        self.0.add::<P>(name);
        self
    }

    /// Does all that the `logmill` binary does, with the program's own arguments. Call it from `main`.
    pub fn run_command_line(self) -> ExitCode {
        crate::run_command_line(self.0)
    }

    /// Starts a node with the flags of `logmill serve`, on the caller's runtime. The runtime must be multi-threaded,
    /// with stacks of at least 16 MiB.
    pub async fn start(self, flags: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> Result<Node> {
        #[derive(Parser)]
        #[command(no_binary_name = true)]
        struct Flags {
            #[command(flatten)]
            settings: Settings,
        }
        let flags = Flags::try_parse_from(flags).map_err(|wrong| Error::invalid(wrong.to_string()))?;
        start_node(flags.settings.options()?.0, self.0).await.map(Node)
    }
}

impl Node {
    /// Returns the address at which clients reach the node.
    pub fn address(&self) -> SocketAddr {
        self.0.address()
    }

    /// Resolves if a fault stops the node. [`Node::close`] then returns the fault.
    pub async fn failed(&self) {
        self.0.failed().await;
    }

    /// Stops the node. In a cluster, it first moves its work to the other nodes.
    pub async fn close(self) -> Result<()> {
        self.0.close().await
    }
}
