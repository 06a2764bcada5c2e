"""The web console, and the viewer that it shares with the bag reports. It does not use ROS."""
