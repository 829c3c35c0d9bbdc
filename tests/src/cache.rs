//! A private cache, for tests that damage, count or prune cached files.

use std::fs;
use std::path::PathBuf;

use crate::{TestEnv, shared_cache};

impl TestEnv {
    /// Gives later commands a cache that holds only hard links to the shared cache's downloads.
    pub fn own_cache(&mut self) -> PathBuf {
        let cache = self.root().join("cache");
        fs::create_dir_all(cache.join("downloads")).unwrap();
        for download in fs::read_dir(shared_cache().join("downloads")).into_iter().flatten() {
            let download = download.unwrap();
            // Linking fails for an entry that is not a file, and for a download that has just been
            // deleted.
            let _ =
                fs::hard_link(download.path(), cache.join("downloads").join(download.file_name()));
        }
        self.set("DYNOCAP_CACHE", &cache);
        cache
    }
}
