"""Files and buckets, media decoding, hashes and versioned records."""
