"""`rosbuf bridge`: relays topics between this machine's rosbuf nodes and the user's rclpy."""
