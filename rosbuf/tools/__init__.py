"""The `rosbuf` command."""
