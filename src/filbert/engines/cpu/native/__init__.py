"""From a kernel's source to its machine code in this process, by way of a compiler in another and the cache."""
