//! The gateway for PostgreSQL's wire protocol.
