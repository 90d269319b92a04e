"""`rosbuf trace`: the copies between host and GPU of an unchanged Python program."""
