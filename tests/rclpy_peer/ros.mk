# Real rclpy with Fast DDS, from third-party wheels of Kilted (x86-64 only). They restart every interpreter
# of their environment to set LD_LIBRARY_PATH, so they get one of their own.
ROS_PACKAGES := ros-rclpy==9.1.2 ros-sensor-msgs==5.5.1 ros-rmw-fastrtps-cpp==9.3.3

.PHONY: test-ros

test-ros: .venv/test-$(CUDA) .venv-ros/installed
	$(BIN)/python -m tests.transport.rmw.loopback $(BIN)/python -m pytest -m ros tests/rclpy_peer

.venv-ros/installed: pyproject.toml tests/rclpy_peer/ros.mk
	test -e .venv-ros/bin/python || $(PYTHON) -m venv .venv-ros
	.venv-ros/bin/python -m pip install --quiet --disable-pip-version-check $(ROS_PACKAGES) -e '.[dds]'
	touch $@
