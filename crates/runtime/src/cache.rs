//! The disk cache: byte strings under hashed keys.
//!
//! An entry is one file, renamed into place whole, with a checksum over its key and contents. Anything wrong with it
//! or with the directory is a miss, so processes share a cache with no locks. Entries are spread over [`SHARDS`]
//! directories, each trimmed to its share of the limit when it is written to, least recently used first.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fmt};

const FORMAT: &str = "v1";
const SHARDS: u8 = 64;
const TEMPORARY: &str = ".partial";
const HOUR: Duration = Duration::from_secs(3600);

/// A hash of everything that an entry depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(blake3::Hash);

impl Key {
    pub fn of(parts: &[&[u8]]) -> Key {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
        }
        Key(hasher.finalize())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A directory of compiled code, which processes may share.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cache {
    /// It is made when something is first stored.
    pub directory: PathBuf,
    /// Past this size, the entries that were used longest ago are removed.
    pub limit_bytes: u64,
}

impl Cache {
    /// The limit that [`new`](Self::new) sets.
    pub const DEFAULT_LIMIT_BYTES: u64 = 2 << 30;

    /// The cache in this directory.
    pub fn new(directory: impl Into<PathBuf>) -> Cache {
        Cache { directory: directory.into(), limit_bytes: Cache::DEFAULT_LIMIT_BYTES }
    }

    /// The cache at `KERNELC_CACHE_DIR`, or else at `kernelc` in the user's cache directory.
    pub fn from_environment() -> Option<Cache> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        variable("KERNELC_CACHE_DIR").or_else(|| Some(caches()?.join("kernelc"))).map(Cache::new)
    }

    /// The parts that were stored under `key`, if they are there, intact, and from someone whose code may be run.
    #[doc(hidden)]
    pub fn load(&self, key: Key) -> Option<Vec<Vec<u8>>> {
        // Without `O_NONBLOCK`, a pipe in an entry's place would hang.
        let path = self.shard(key).join(key.to_string());
        let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        let metadata = file.metadata().ok().filter(is_trusted)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let (sum, mut rest) = bytes.split_first_chunk()?;
        if checksum(key, rest) != *sum {
            return None;
        }
        if age(&metadata) > HOUR {
            _ = file.set_modified(SystemTime::now());
        }
        let mut parts = Vec::new();
        while let Some((length, tail)) = rest.split_first_chunk() {
            let (part, tail) = tail.split_at_checked(u64::from_le_bytes(*length) as usize)?;
            parts.push(part.to_vec());
            rest = tail;
        }
        Some(parts)
    }

    /// A failure leaves the cache as it was, so callers are free to ignore it.
    #[doc(hidden)]
    pub fn store(&self, key: Key, parts: &[&[u8]]) -> io::Result<()> {
        let mut contents = Vec::new();
        for part in parts {
            contents.extend((part.len() as u64).to_le_bytes());
            contents.extend(*part);
        }
        let shard = self.shard(key);
        DirBuilder::new().recursive(true).mode(0o700).create(&shard)?;
        let mut file = tempfile::Builder::new().prefix(TEMPORARY).tempfile_in(&shard)?;
        file.write_all(&checksum(key, &contents))?;
        file.write_all(&contents)?;
        file.persist(shard.join(key.to_string()))?;
        trim(&shard, self.limit_bytes / u64::from(SHARDS));
        Ok(())
    }

    /// The number of entries, and their total size in bytes.
    pub fn usage(&self) -> (u64, u64) {
        let entries = self.shards().flat_map(|shard| files(&shard));
        entries.fold((0, 0), |(count, bytes), (_, metadata)| (count + 1, bytes + metadata.len()))
    }

    /// Removes every entry, and nothing else that the directory holds.
    pub fn clear(&self) -> io::Result<()> {
        for (path, _) in self.shards().flat_map(|shard| files(&shard)) {
            match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn shard(&self, key: Key) -> PathBuf {
        self.numbered_shard(key.0.as_bytes()[0] % SHARDS)
    }

    fn numbered_shard(&self, number: u8) -> PathBuf {
        self.directory.join(FORMAT).join(format!("{number:02x}"))
    }

    fn shards(&self) -> impl Iterator<Item = PathBuf> {
        (0..SHARDS).map(|number| self.numbered_shard(number))
    }
}

fn checksum(key: Key, contents: &[u8]) -> [u8; 32] {
    *blake3::keyed_hash(key.0.as_bytes(), contents).as_bytes()
}

/// Entries hold machine code, so only those that no other user could have written count.
fn is_trusted(file: &Metadata) -> bool {
    // SAFETY: `geteuid` has no preconditions.
    file.is_file() && [0, unsafe { libc::geteuid() }].contains(&file.uid()) && file.mode() & 0o022 == 0
}

fn age(file: &Metadata) -> Duration {
    file.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

fn is_temporary(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(TEMPORARY.as_bytes()))
}

/// The files in `shard` that a cache could have written.
fn files(shard: &Path) -> Vec<(PathBuf, Metadata)> {
    let entries = fs::read_dir(shard).into_iter().flatten().flatten();
    entries
        .filter(|entry| {
            blake3::Hash::from_hex(entry.file_name().as_encoded_bytes()).is_ok() || is_temporary(&entry.path())
        })
        .filter_map(|entry| Some((entry.path(), entry.metadata().ok().filter(Metadata::is_file)?)))
        .collect()
}

fn trim(shard: &Path, limit_bytes: u64) {
    let mut files = files(shard);
    files.sort_by_key(|(_, metadata)| std::cmp::Reverse(metadata.modified().ok()));
    let mut total = 0;
    for (path, metadata) in files {
        // A recent temporary file may still have a writer.
        let unwanted = if is_temporary(&path) {
            age(&metadata) > HOUR
        } else {
            total += metadata.len();
            total > limit_bytes
        };
        if unwanted {
            _ = fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn with_entry() -> (tempfile::TempDir, Cache, Key, PathBuf) {
        let directory = tempfile::tempdir().unwrap();
        let (cache, key) = (Cache::new(directory.path().join("cache")), Key::of(&[b"key"]));
        cache.store(key, &[b"plan", b"", b"code"]).unwrap();
        let path = cache.shard(key).join(key.to_string());
        (directory, cache, key, path)
    }

    #[test]
    fn entries_come_back_and_are_private() {
        let (_directory, cache, key, path) = with_entry();
        assert_eq!(cache.load(key).unwrap(), [&b"plan"[..], b"", b"code"]);
        assert_eq!(cache.load(Key::of(&[b"k", b"ey"])), None);
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
        assert_eq!(fs::metadata(&cache.directory).unwrap().mode() & 0o777, 0o700);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).unwrap();
        assert_eq!(cache.load(key), None);
    }

    #[test]
    fn any_damage_is_a_miss() {
        let (_directory, cache, key, path) = with_entry();
        let intact = fs::read(&path).unwrap();
        for position in 0..intact.len() {
            let mut flipped = intact.clone();
            flipped[position] ^= 1;
            for damaged in [&flipped, &intact[..position]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(cache.load(key), None);
            }
        }
    }

    #[test]
    fn an_entry_under_another_name_is_a_miss() {
        let (_directory, cache, _, path) = with_entry();
        let other = Key::of(&[b"other"]);
        cache.store(other, &[]).unwrap();
        fs::rename(path, cache.shard(other).join(other.to_string())).unwrap();
        assert_eq!(cache.load(other), None);
    }

    #[test]
    fn the_size_is_bounded() {
        let (_directory, cache, ..) = with_entry();
        let cache = Cache { limit_bytes: 200_000, ..cache };
        for number in 0..1000u32 {
            cache.store(Key::of(&[&number.to_le_bytes()]), &[&[0; 1000]]).unwrap();
        }
        assert!((100_000..=200_000).contains(&cache.usage().1));
    }

    #[test]
    fn clearing_spares_other_files() {
        let (_directory, cache, key, path) = with_entry();
        fs::write(path.with_file_name("notes.txt"), "mine").unwrap();
        cache.clear().unwrap();
        assert_eq!((cache.load(key), cache.usage()), (None, (0, 0)));
        assert!(path.with_file_name("notes.txt").exists());
    }
}
