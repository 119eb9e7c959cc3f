"""Static analysis of a student's notebook."""
