"""The ROS middlewares, through which a node reaches everyone who is not on its local lane."""
