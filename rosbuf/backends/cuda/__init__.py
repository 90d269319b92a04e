"""The `cuda` backend. Importing it loads no CUDA library; its first use does."""
