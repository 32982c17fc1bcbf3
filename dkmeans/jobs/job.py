"""The job and the spelling of its options, which `dkmeans.options` declares."""

from dkmeans.options.declaration import spell as spell
from dkmeans.options.job import Job as Job
