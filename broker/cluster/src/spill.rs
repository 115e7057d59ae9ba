//! Temporary files in the data directory, for work that outgrows memory.

use std::path::PathBuf;
use std::sync::Arc;

use logmill_log::disk::{Disk, File};
use logmill_types::spill::{SpillFile, SpillFiles};
use logmill_types::{Error, ErrorKind, Result};

use crate::{Cluster, SPILL_FOLDER};

struct Temporary {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    file: Arc<dyn File>,
    reserve_bytes: u64,
}

impl SpillFile for Temporary {
    fn write_at(&self, bytes: &[u8], position: u64) -> Result<()> {
        if self.disk.available_bytes(&self.folder)? < self.reserve_bytes + bytes.len() as u64 {
            return Err(Error::new(ErrorKind::DiskFull, "the disk has no room for a temporary file")
                .with_help("delete or trim a topic, or add space"));
        }
        Ok(self.file.write_at(bytes, position)?)
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> Result<()> {
        Ok(self.file.read_at(buffer, position)?)
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        // The next start removes it if this fails.
        let _ = self.disk.remove(self.file.path());
    }
}

impl Cluster {
    /// Returns a factory of spill files. A write to one fails if it would leave less than `reserve_bytes` free.
    pub fn spill_files(&self, reserve_bytes: u64) -> SpillFiles {
        let (env, folder) = (self.env().clone(), self.local.options.dir.join(SPILL_FOLDER));
        Arc::new(move || {
            env.disk.create_dir(&folder)?;
            let file = env.disk.create(&folder.join(format!("{:016x}", (env.random)())))?;
            Ok(Arc::new(Temporary { disk: env.disk.clone(), folder: folder.clone(), file, reserve_bytes }))
        })
    }
}
