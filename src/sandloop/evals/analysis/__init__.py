"""What the results add up to: scores, intervals, groups, and comparisons between folders."""
