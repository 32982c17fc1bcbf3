"""Every option, declared once with its default, its check and its help."""
