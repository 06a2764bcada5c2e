"""Policies over a network, in openpi's protocol. Only `service` imports torch."""
