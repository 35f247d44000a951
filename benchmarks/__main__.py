"""python -m benchmarks [NAME...]"""

import sys

from benchmarks import archive, service

DEFAULT = (
    service.analyze,
    service.receiving,
    service.backlog,
    service.latency,
    service.workers,
    service.reprocess,
    archive.commands,
    archive.million,
)
KNOWN = {benchmark.__name__: benchmark for benchmark in (*DEFAULT, archive.endurance)}

if unknown := set(sys.argv[1:]) - KNOWN.keys():
    sys.exit(f"no benchmark {', '.join(unknown)}; choose from {', '.join(KNOWN)}")
for benchmark in [KNOWN[name] for name in sys.argv[1:]] or DEFAULT:
    benchmark()
