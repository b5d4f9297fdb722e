"""What depends on the machine: durable writes, locks, the cache, memory, threads and progress."""
