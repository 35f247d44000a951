"""python -m benchmarks [NAME...]"""

import sys

from benchmarks import archive, growth, photograph, service

DEFAULT = (
    photograph.photograph,
    service.analyze,
    service.receiving,
    service.backlog,
    service.latency,
    service.fetching,
    service.workers,
    service.reprocess,
    archive.commands,
)
KNOWN = {
    benchmark.__name__: benchmark
    for benchmark in (*DEFAULT, growth.growth, archive.million, archive.endurance)
}

if unknown := set(sys.argv[1:]) - KNOWN.keys():
    sys.exit(f"no benchmark {', '.join(unknown)}; choose from {', '.join(KNOWN)}")
for benchmark in [KNOWN[name] for name in sys.argv[1:]] or DEFAULT:
    benchmark()
