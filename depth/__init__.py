"""Metric depth from one camera with Depth Anything 3, on top of rosbuf."""
