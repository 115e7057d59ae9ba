//! A simulated disk's state. It holds each file and name twice: as in the page cache, and as on durable storage.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Weak;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::Fault;

/// A sector is written whole or not at all.
const SECTOR: usize = 512;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Node {
    Dir,
    File(usize),
}

#[derive(Clone, Default)]
pub(super) struct Inode {
    pub cached: Vec<u8>,
    pub durable: Vec<u8>,
    dirty: BTreeSet<usize>,
}

impl Inode {
    fn persist_sector(&mut self, sector: usize) {
        let end = ((sector + 1) * SECTOR).min(self.cached.len()).min(self.durable.len());
        let range = (sector * SECTOR).min(end)..end;
        self.durable[range.clone()].copy_from_slice(&self.cached[range]);
    }
}

/// Directory entries that change atomically, such as the two names of a rename.
type NameChange = Vec<(PathBuf, Option<Node>)>;

/// `path` and all that is inside it, in order.
pub(super) fn within(names: &BTreeMap<PathBuf, Node>, path: &Path) -> Vec<PathBuf> {
    names.range(path.to_owned()..).map(|(name, _)| name).take_while(|name| name.starts_with(path)).cloned().collect()
}

fn change_names(names: &mut BTreeMap<PathBuf, Node>, change: &NameChange) {
    for (path, node) in change {
        match node {
            Some(node) => drop(names.insert(path.clone(), *node)),
            None => within(names, path).iter().for_each(|name| _ = names.remove(name)),
        }
    }
}

#[derive(Clone)]
pub(super) struct State {
    pub inodes: Vec<Inode>,
    pub names: BTreeMap<PathBuf, Node>,
    pub durable_names: BTreeMap<PathBuf, Node>,
    pub unsynced_names: Vec<NameChange>,
    pub capacity: u64,
    pub fault: Option<Fault>,
    pub has_faulted: bool,
    pub powered: bool,
    pub lock: Weak<()>,
}

impl Default for State {
    fn default() -> Self {
        let names = BTreeMap::from([(PathBuf::from("/"), Node::Dir)]);
        Self {
            inodes: Vec::new(),
            durable_names: names.clone(),
            names,
            unsynced_names: Vec::new(),
            capacity: 1 << 40,
            fault: None,
            has_faulted: false,
            powered: true,
            lock: Weak::new(),
        }
    }
}

pub(super) fn no_power() -> io::Error {
    io::Error::other("the power is off")
}

/// Decrements `left`, and returns true if it was already zero.
fn is_due(left: &mut u64) -> bool {
    left.checked_sub(1).map(|less| *left = less).is_none()
}

impl State {
    pub fn count_change(&mut self) -> io::Result<()> {
        if let Some(Fault::PowerCut { at_change }) = &mut self.fault
            && is_due(at_change)
        {
            (self.powered, self.has_faulted) = (false, true);
            return Err(no_power());
        }
        Ok(())
    }

    pub fn inode(&self, path: &Path) -> io::Result<usize> {
        match self.names.get(path) {
            Some(Node::File(inode)) => Ok(*inode),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    pub fn require_dir(&self, dir: &Path) -> io::Result<()> {
        if self.names.get(dir) == Some(&Node::Dir) { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    fn change(&mut self, change: NameChange) {
        change_names(&mut self.names, &change);
        self.unsynced_names.push(change);
    }

    pub fn link(&mut self, path: &Path, node: Node) -> io::Result<()> {
        self.require_dir(path.parent().unwrap_or(path))?;
        if node == Node::Dir {
            // Names are whole paths here, so an earlier folder of this name must be gone for good first.
            self.unsynced_names.retain(|change| !change[0].0.starts_with(path));
            change_names(&mut self.durable_names, &vec![(path.to_owned(), None)]);
        }
        self.change(vec![(path.to_owned(), Some(node))]);
        Ok(())
    }

    pub fn create(&mut self, path: &Path) -> io::Result<usize> {
        if let Ok(inode) = self.inode(path) {
            self.inodes[inode].cached.clear();
            return Ok(inode);
        }
        self.link(path, Node::File(self.inodes.len()))?;
        self.inodes.push(Inode::default());
        Ok(self.inodes.len() - 1)
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let file = Node::File(self.inode(from)?);
        self.change(vec![(from.to_owned(), None), (to.to_owned(), Some(file))]);
        Ok(())
    }

    pub fn remove(&mut self, path: &Path) {
        for name in within(&self.names, path).into_iter().rev() {
            self.change(vec![(name, None)]);
        }
    }

    pub fn sync_dir(&mut self, dir: &Path) -> io::Result<()> {
        self.require_dir(dir)?;
        for change in self.unsynced_names.extract_if(.., |change| change[0].0.parent() == Some(dir)) {
            change_names(&mut self.durable_names, &change);
        }
        Ok(())
    }

    pub fn available_bytes(&self) -> u64 {
        let inode_of = |node: &Node| if let Node::File(inode) = node { Some(*inode) } else { None };
        let linked: BTreeSet<usize> = self.names.values().filter_map(inode_of).collect();
        self.capacity.saturating_sub(linked.into_iter().map(|inode| self.inodes[inode].cached.len() as u64).sum())
    }

    pub fn write(&mut self, inode: usize, bytes: &[u8], position: usize) -> io::Result<()> {
        let end = position + bytes.len();
        let growth = end.saturating_sub(self.inodes[inode].cached.len());
        if growth > 0 && growth as u64 > self.available_bytes() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let inode = &mut self.inodes[inode];
        inode.cached.resize(inode.cached.len() + growth, 0);
        inode.cached[position..end].copy_from_slice(bytes);
        inode.dirty.extend(position / SECTOR..end.div_ceil(SECTOR));
        Ok(())
    }

    pub fn sync(&mut self, inode: usize) -> io::Result<()> {
        let inode = &mut self.inodes[inode];
        let dirty = std::mem::take(&mut inode.dirty);
        if let Some(Fault::FailedSync { at_sync }) = &mut self.fault
            && is_due(at_sync)
        {
            (self.fault, self.has_faulted) = (None, true);
            return Err(io::Error::other("the device reported a write error"));
        }
        inode.durable.resize(inode.cached.len(), 0);
        dirty.into_iter().for_each(|sector| inode.persist_sector(sector));
        Ok(())
    }

    pub fn survivors(&self, seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        // Losing everything and losing nothing are the likeliest to be mishandled, so they get their share of seeds.
        let chance = [0.0, 0.5, 0.5, 0.9, 1.0][random.random_range(0..5)];
        let mut survives = move || random.random_bool(chance);

        let mut names = self.durable_names.clone();
        self.unsynced_names.iter().filter(|_| survives()).for_each(|change| change_names(&mut names, change));
        let all = names.clone();
        names.retain(|path, _| path.ancestors().all(|ancestor| all.contains_key(ancestor)));

        let mut inodes = self.inodes.clone();
        for inode in &mut inodes {
            if survives() {
                inode.durable.resize(inode.cached.len(), 0);
            }
            for sector in std::mem::take(&mut inode.dirty).into_iter().filter(|_| survives()) {
                inode.persist_sector(sector);
            }
            inode.cached = inode.durable.clone();
        }
        Self { inodes, durable_names: names.clone(), names, capacity: self.capacity, ..Self::default() }
    }
}
