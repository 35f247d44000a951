"""The other commands and routes on an input, and on ten times as much."""

from collections.abc import Callable, Iterator

from benchmarks.bench import Site, archive, line, scratch, timed, write_studies
from tests import servers
from tests.hospital import DAY
from tests.measurements import examples


def _actions(site: Site, hl7_port: int, size: int) -> Iterator[tuple[str, Callable[[], object]]]:
    folder, rows = site.folder, range(1000 * size)

    def table(name: str, column: str, value: Callable[[int], object]) -> object:
        lines = (f"P{row},R,{DAY},{value(row)}\n" for row in rows)
        (folder / name).write_text(f"patient_id,eye,date,{column}\n{''.join(lines)}")
        return folder / name

    def messages() -> None:
        with examples.engine(hl7_port) as send:
            for row in rows[::50]:
                result = examples.obx("111632-6^MD^LN", -2, "dB")
                assert (
                    examples.code(send(examples.oru(result, patient=f"H{row}", control=str(row))))
                    == "AA"
                )

    def fetch() -> None:
        site.run("fetch", "--since", DAY, "--per-minute", 10**6)
        site.wait_until_idle()

    values = table("values.csv", "rnfl_global", lambda row: 50 + row % 60)
    labels = table("labels.csv", "label", lambda row: "glaucoma" if row % 2 else "physiologic")
    fields = [examples.visual_field(patient=f"D{row}") for row in rows[::100]]
    yield (
        f"measurements import, {len(rows)} rows",
        lambda: site.run("measurements", "import", values),
    )
    yield "labels import, as many", lambda: site.run("labels", "import", labels)
    yield f"HL7, {len(rows) // 50} messages", messages
    yield f"DICOM, {len(fields)} visual fields", lambda: site.send(*fields)
    yield f"fetch and assess, {size} studies", fetch
    yield "reprocess --dry-run", lambda: site.run("reprocess", "--dry-run")
    yield "cohort export", lambda: site.run("cohort", "export", folder / "cohort")
    yield "evaluate", lambda: site.run("evaluate", folder / "cohort/cohort.csv", "--json")
    yield "audit --limit 0", lambda: site.run("audit", "--limit", 0)
    yield "patients erase", lambda: site.run("patients", "erase", "P0", "--yes")


def growth() -> None:
    runs = []
    for size in (4, 40):
        with scratch() as folder, archive(write_studies(folder / "in", size, True)) as orthanc:
            port = servers.free_port()
            with Site(
                folder / "site", {"hl7": {"port": port}}, pacs={"port": orthanc.port}
            ) as site:
                runs.append({name: timed(action) for name, action in _actions(site, port, size)})
    for (name, small), large in zip(runs[0].items(), runs[1].values(), strict=True):
        line(name, f"{small:.2f} s; ten times as much {large:.2f} s", large / small, "10 or less")
