"""Models on disk: reading, running, rewriting and writing SavedModels and graph files."""
