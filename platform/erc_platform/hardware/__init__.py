"""This process's GPU and memory allocator."""
