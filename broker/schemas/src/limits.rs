//! Limits on schemas and their records. `docs/limits.md` lists them for users.

pub use logmill_text::json::MAX_DEPTH;

/// Of one schema's text.
pub const MAX_SCHEMA_BYTES: usize = 1 << 20;

/// A schema is compiled along with all that it refers to, directly or not.
pub const MAX_IMPORTS: usize = 256;
pub const MAX_BYTES_WITH_IMPORTS: usize = 4 << 20;

/// Of a record or a message. A writer's fields are matched against a reader's by name.
pub const MAX_FIELDS: usize = 4096;

/// Each node keeps the registry in memory, and reads it again when the catalog changes.
pub const MAX_REGISTRY_BYTES: usize = 32 << 20;
pub const MAX_VERSIONS: usize = 50_000;

pub const MAX_SUBJECT_BYTES: usize = 1000;

/// A binary record has no names, so its JSON can be far larger than itself.
pub const MAX_JSON_BYTES: usize = 64 << 20;

/// Comparing two schemas, or choosing among a union's branches, gives up after this many steps.
pub(crate) const MAX_TRIALS: usize = 1 << 20;
