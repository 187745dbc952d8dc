"""The order and identity of features, their store, and the work of extracting one shard."""
