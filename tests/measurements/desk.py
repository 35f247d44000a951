"""A site with its store, and nothing running."""

from hypothesis import HealthCheck, settings
from sqlalchemy import Select

from config.settings import Settings, overlay
from db.measurements import batches, store
from worker.measurements.files import Observer, import_file
from worker.site import Site

HEADER = "patient_id,eye,date"


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


class Desk:
    def __init__(self, folder, **values):
        self.folder, self.values, self.site = folder, {"data_dir": folder / "data"}, None
        self.configure(**values)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.site.db.close()

    def configure(self, **values):
        if self.site:
            self.site.db.close()
        self.values = overlay(self.values, values)
        self.site = Site.open(Settings(**self.values))

    def load(self, *lines, **options):
        return self.load_bytes("".join(f"{line}\n" for line in lines).encode(), **options)

    def load_bytes(self, content, name="table.csv", **options):
        (self.folder / name).write_bytes(content)
        return self.load_file(self.folder / name, **options)

    def load_file(self, path, **options):
        self.remarks, self.read = [], []
        observer = Observer(remark=self.remarks.append, exam=lambda _, e: self.read.append(e))
        return import_file(self.site, path, observer, **options)

    def history(self, patient_id="P"):
        with self.site.db.read() as tx:
            return store.history(tx, patient_id, self.site.settings.issuer_aliases)

    def usable(self, patient_id="P"):
        """Values as {"R md": -2.0}; there must be only one of each."""
        exams = [exam for exam in self.history(patient_id).exams if not exam.refusal]
        pairs = [(f"{e.eye} {m}", value) for e in exams for m, value in e.values.items()]
        assert len(dict(pairs)) == len(pairs), pairs
        return dict(pairs)

    def refusals(self, patient_id="P"):
        return " / ".join(e.refusal for e in self.history(patient_id).exams if e.refusal)

    def withdraw(self, number):
        with self.site.db.write() as tx:
            return batches.withdraw(tx, number, 1)

    def rows(self, table="measurement_records"):
        with self.site.db.read() as tx:
            return tx.exec_driver_sql(f"SELECT * FROM {table}").all()

    def news(self):
        """Which patients' studies are looked at again: "all" of them, or the "recent" ones."""
        reach = {}

        def touch(tx, ids, since):
            for patient_id in tx.scalars(ids) if isinstance(ids, Select) else ids:
                if since is None or patient_id not in reach:
                    reach[patient_id] = "all" if since is None else "recent"

        with self.site.db.write() as tx:
            while store.announce(tx, 1e9, 14, touch):
                pass
            assert not store.has_news(tx)
        return reach
