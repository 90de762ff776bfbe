"""Data sets, contexts as files, scorers, statistics, the runner and its reports."""
