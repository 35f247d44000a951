"""Makes bundles. The only package that imports TensorFlow, and only where networks are fitted."""
