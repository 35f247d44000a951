"""The three steps of a study, and the operations that cross packages."""
