//! Cells, which are the values of rows between operators and in their state, and their conversion to Arrow's columns.

pub(crate) mod columns;

pub(crate) use logmill_runtime::cell::*;
