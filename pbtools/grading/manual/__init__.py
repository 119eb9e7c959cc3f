"""The sheets in which a grader types marks and decisions."""
