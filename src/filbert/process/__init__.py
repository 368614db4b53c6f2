"""What all forests in a process share: its cores, helper threads, the lock for first use, and the cache on disk."""
