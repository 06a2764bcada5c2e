"""The `aloha-act` command."""
