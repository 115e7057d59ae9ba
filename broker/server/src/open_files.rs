//! Divides the limit on open files, so that no other use can take the descriptors that storage needs.

use logmill_types::limits::MAX_CONNECTIONS;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Partitions are limited because the catalog is held in memory, and is sent whole to a node that is behind.
const MAX_PARTITIONS: usize = 100_000;

/// The descriptors reserved for the log, reads, checkpoints and the node's own sockets.
const FIXED_FILES: usize = 256;

/// RocksDB takes no lower limit.
const LEAST_FOR_A_DATABASE: usize = 20;

#[derive(Clone, Copy)]
pub(crate) struct OpenFiles(usize);

impl OpenFiles {
    /// Raises the soft limit on open files to the hard limit.
    pub fn claim() -> Self {
        let most = getrlimit(Resource::Nofile).maximum;
        // If the limit cannot be raised, the current one applies.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        Self(getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX))
    }

    /// Returns the most partitions allowed. Each keeps two files open, and together they get half of the limit.
    pub fn partitions(self) -> usize {
        (self.0.saturating_sub(FIXED_FILES) / 4).min(MAX_PARTITIONS)
    }

    pub fn kafka_connections(self) -> usize {
        MAX_CONNECTIONS.min(self.0 / 4)
    }

    pub fn postgres_connections(self) -> usize {
        MAX_CONNECTIONS.min(self.0 / 32)
    }

    pub fn http_connections(self) -> usize {
        MAX_CONNECTIONS.min(self.0 / 8)
    }

    pub fn for_each_database(self, databases: usize) -> usize {
        (self.0 / 16 / databases).max(LEAST_FOR_A_DATABASE)
    }
}

#[cfg(test)]
#[test]
fn partitions_and_connections_get_their_share_of_the_files_up_to_their_own_limits() {
    for (files, shares) in [(1024, [192, 256, 32, 128]), (1 << 20, [100_000, 20_000, 20_000, 20_000])] {
        let files = OpenFiles(files);
        let (kafka, postgres) = (files.kafka_connections(), files.postgres_connections());
        assert_eq!([files.partitions(), kafka, postgres, files.http_connections()], shares);
    }
}
