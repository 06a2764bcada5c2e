"""The topic table, typed status messages and node settings. Nothing here imports rclpy."""
