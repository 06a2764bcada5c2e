"""ALOHA's arms, driven directly over their Dynamixel buses."""
