//! The schema registry's gateways: Confluent's REST API, and the calls that our own client makes.

pub(crate) mod calls;
mod http;
mod messages;
mod routes;

pub(crate) use http::answer;
