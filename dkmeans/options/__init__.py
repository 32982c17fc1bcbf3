"""Every option, declared once with its default, its check and its help. `dkmeans --help` imports these: stay light.

To add one, add a field to `FitOptions`, `InputOptions` or `Job`. The command line, job files, the job's key,
`Settings` and `dkmeans.open` follow. Only `KMeans.__init__` must spell it again, as scikit-learn requires.
"""
