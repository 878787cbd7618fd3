"""Settings, errors, the block store, and the running of tasks."""
