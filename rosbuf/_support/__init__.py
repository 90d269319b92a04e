"""Small helpers that `rosbuf`, `depth` and `benchmarks` share. They import nothing of ours but the errors."""
