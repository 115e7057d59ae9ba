//! Whole-system tests: a node on a simulated disk, and real processes. They are one binary, since each would link all
//! of DataFusion.

mod changes;
mod cli;
mod client;
mod client_groups;
mod cluster_faults;
mod cluster_identity;
mod cluster_operations;
mod composed;
mod console;
mod debezium;
mod disk_faults;
mod equals_batch;
mod export;
mod files;
mod flights;
mod formats;
mod functions;
mod graph_limits;
mod job_limits;
mod kafka;
mod keyed_order;
mod limits;
mod manual;
mod monitoring;
mod node;
mod retention;
mod schemas;
mod security;
mod sinks;
mod soak;
mod story_files;
mod support;
mod upgrade;
mod wire;
