//! Keeps the daemon's memory at what it uses. glibc would hold on to the peak of every thread.
//! Other C libraries return free memory by themselves.
#![allow(unsafe_code)]

/// Call this before a second thread starts. [`release`] cannot shrink a thread's own arena.
pub fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this takes no pointer, and no other thread is allocating.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Returns free pages to the system.
pub(crate) fn release() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this takes no pointer, and locks the heap itself.
    unsafe {
        libc::malloc_trim(0);
    }
}
