"""Rows that come in batches (begin at `running_means`), and Ward's merges, which regroup them and give `linkage`."""
