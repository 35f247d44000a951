"""HL7 v2 over MLLP: results out, measurements and patient merges in."""
