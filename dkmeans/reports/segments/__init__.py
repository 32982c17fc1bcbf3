"""What sets each cluster apart, for people: in `clusters.csv`, and at the head of the report."""
