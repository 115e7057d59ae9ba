//! One module for each command.

pub mod acl;
pub mod apply;
pub mod certs;
pub mod cluster;
pub mod consume;
pub mod demo;
mod deploy;
pub mod erase;
pub mod function;
pub mod group;
pub mod infer;
pub mod job;
pub mod lineage;
mod operate;
pub mod produce;
mod retry;
pub mod schema;
pub mod serve;
mod shell;
pub mod sql;
mod sql_script;
mod sql_subscribe;
pub mod test;
pub mod topic;
pub mod transaction;
pub mod transfer;
pub mod user;
