"""What is written: models, labels, imported stores, and their publication."""
