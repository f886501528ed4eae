"""What released programs and stored data rely on. docs/reliability.md says how to add to it."""
