"""How well a bundle does on a labelled cohort."""
