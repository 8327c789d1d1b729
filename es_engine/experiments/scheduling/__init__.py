"""Running many separate runs on a pool, one on each rank at a time. Studies and comparisons share this."""
