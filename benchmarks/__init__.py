"""Timings, each as a ratio to something measured in the same run. See docs/performance.md."""
