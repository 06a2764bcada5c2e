"""rosbag2 files, read and written with no ROS installation."""

FORMAT_VERSION = 1  # of what our bags hold; it travels on the `settings` topic
MIN_FREE_BYTES = 1 << 30  # recording stops here, to leave room for episodes
