//! Detects a job that keeps crashing its node, for example by exhausting its memory or stack.
//!
//! Such a task meets the same input after each start, before it commits any. So until a task has made progress, a file
//! records whenever its code is running. A task that is marked there at startup was running at the crash. The file is
//! never synced: it survives a process crash, and a power cut is not a job's fault.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use logmill_catalog::Job;
use logmill_types::{CatalogVersion, Error, ErrorKind, JobId, Result, ShardId, codec};
use parking_lot::Mutex;
use tokio::time::Instant;

pub const CRASH_FILE: &str = "crashes";

const MOST_CRASHES: u32 = 3;

/// The longest that a suspect task runs before the next suspect may start.
const TRIAL_TIME: Duration = Duration::from_secs(10);

/// The file has a fixed size and is overwritten in place, so a full disk does not matter. Any excess is left out.
const FILE_BYTES: usize = 4096;
const MOST_SUSPECTS: usize = 64;

type TaskKey = (JobId, CatalogVersion, ShardId);

/// For each task, how many crashes it was running at, and whether it is running now.
type Suspects = BTreeMap<TaskKey, (u32, bool)>;

pub struct CrashRecord {
    file: File,
    suspects: Mutex<Suspects>,
    /// Suspects start one at a time, so that an innocent task is not also running at the next crash.
    trial: tokio::sync::Mutex<()>,
}

impl CrashRecord {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        let mut file =
            options.read(true).write(true).create(true).truncate(false).mode(0o600).open(dir.join(CRASH_FILE))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let stored =
            bytes.split_first_chunk().and_then(|(length, rest)| rest.get(..u16::from_le_bytes(*length).into()));
        let mut suspects: Suspects = stored.and_then(|stored| codec::decode(stored).ok()).unwrap_or_default();
        suspects
            .values_mut()
            .for_each(|(crashes, runs)| *crashes = crashes.saturating_add(std::mem::take(runs).into()));
        while suspects.len() > MOST_SUSPECTS {
            suspects.pop_first();
        }
        file.write_all_at(&[0; FILE_BYTES], 0)?;
        let record = Self { file, suspects: Mutex::new(suspects), trial: Default::default() };
        record.update(|_| {});
        Ok(record)
    }

    fn update(&self, change: impl FnOnce(&mut Suspects)) {
        let mut suspects = self.suspects.lock();
        change(&mut suspects);
        suspects.retain(|_, (crashes, runs)| *crashes > 0 || *runs);
        let encoded = codec::encode(&*suspects);
        if encoded.len() + 2 <= FILE_BYTES {
            // If this write fails, one crash may go uncounted.
            let _ = self.file.write_all_at(&[&(encoded.len() as u16).to_le_bytes()[..], &encoded].concat(), 0);
        }
    }

    /// Runs a task, or fails if it was running at too many crashes. `has_advanced` says whether it has committed input.
    pub(crate) async fn watch<T>(
        &self,
        (job, shard): (&Job, ShardId),
        has_advanced: impl Fn() -> bool,
        task: impl Future<Output = T>,
    ) -> Result<T> {
        let key = (job.id, job.revision, shard);
        let crashes = self.suspects.lock().get(&key).map_or(0, |(crashes, _)| *crashes);
        if crashes >= MOST_CRASHES {
            let problem = format!(
                "its node has ended {crashes} times while the job was at work on the same input, so it is taken for the \
                cause. The system's log says whether the node ran out of memory"
            );
            return Err(Error::new(ErrorKind::Conflict, problem));
        }
        let trial = if crashes > 0 { Some(self.trial.lock().await) } else { None };
        let mut trial = trial.map(|turn| (turn, Box::pin(tokio::time::sleep_until(Instant::now() + TRIAL_TIME))));
        let (mut task, mut is_cleared) = (std::pin::pin!(task), false);
        let polling = std::future::poll_fn(|context| {
            if !is_cleared && has_advanced() {
                (is_cleared, trial) = (true, None);
                self.update(|suspects| _ = suspects.remove(&key));
            }
            if is_cleared {
                return task.as_mut().poll(context);
            }
            trial.take_if(|(_, end)| end.as_mut().poll(context).is_ready());
            self.update(|suspects| suspects.entry(key).or_default().1 = true);
            let _running = Running(self, key);
            task.as_mut().poll(context)
        });
        Ok(polling.await)
    }
}

/// A guard for a task that is marked as running in the file. Dropping it clears the mark, even during a panic.
struct Running<'a>(&'a CrashRecord, TaskKey);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.update(|suspects| suspects.entry(self.1).or_default().1 = false);
    }
}
