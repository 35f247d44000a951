"""Exams and patient merges. Rows are only ever added; what is current is worked out on reading."""
