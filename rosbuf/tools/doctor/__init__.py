"""`rosbuf doctor`: what this machine can do, and the cure for each lack."""
