"""The site's model bundles. Each is copied into `data_dir`, so a study keeps its own for good."""

import re
import shutil
import uuid
from functools import cache, lru_cache
from pathlib import Path

from clinical.errors import PermanentError
from db import audit, bundles
from db.database import Transaction
from db.files import sync
from models.bundle import Bundle
from worker.site import Site, admin_name


@cache
def shipped() -> Bundle:
    return Bundle.open(None)


def _folder(site: Site, version: str) -> Path:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", version):
        raise PermanentError("a bundle's version may hold only letters, digits and . _ + -")
    return site.settings.data_dir / "bundles" / version


@lru_cache(8)
def _verified(folder: Path) -> Bundle:
    return Bundle.open(folder)


def installed(site: Site, version: str) -> Bundle:
    return _verified(_folder(site, version))


def for_new_studies(tx: Transaction) -> str:
    return bundles.active(tx) or shipped().version


def current(site: Site) -> Bundle:
    with site.db.read() as tx:
        version = bundles.active(tx)
    return installed(site, version) if version else shipped()


def install(site: Site, bundle: Bundle) -> Bundle:
    """Idempotent, and safe when several workers start at once."""
    folder = _folder(site, bundle.version)
    if not folder.exists():
        folder.parent.mkdir(0o700, exist_ok=True)
        partial = folder.with_name(f".{uuid.uuid4().hex}")
        try:
            partial.mkdir(0o700)
            for file in bundle.files:  # not the cohort that training leaves beside them
                (partial / file.name).touch(0o600)
                sync(shutil.copyfile(file, partial / file.name))
            sync(partial)
            partial.rename(folder)
            sync(folder.parent)
        except OSError as error:
            shutil.rmtree(partial, ignore_errors=True)
            if not folder.exists():
                raise PermanentError(f"cannot copy the bundle into data_dir: {error}") from None
    with site.db.write() as tx:
        bundles.add(tx, bundle.version, site.clock())
    return _verified(folder)


def prove(site: Site, bundle: Bundle) -> None:
    """Load every model, as hashes cannot show that the parts fit each other and this code."""
    from models.hybrid import Hybrid
    from models.image_stage import ImageStage

    ImageStage(bundle, site.settings.quality)
    Hybrid(bundle, site.settings.decision)


def add(site: Site, folder: Path) -> str:
    bundle = Bundle.open(folder)
    prove(site, bundle)
    install(site, bundle)
    with site.db.write() as tx:
        audit.record(tx, "model_added", bundle.version, actor=admin_name())
    return bundle.version


def activate(site: Site, version: str) -> None:
    """Workers ask the database for each new study, so all of them follow at once."""
    follow_releases = version == "shipped"
    if follow_releases or version == shipped().version:
        install(site, shipped())
    elif not _folder(site, version).exists():
        raise PermanentError(f"no bundle {version} is installed; see `opticdisc models list`")
    if not follow_releases:
        prove(site, Bundle.open(_folder(site, version)))
    with site.db.write() as tx:
        bundles.activate(tx, None if follow_releases else version)
        audit.record(tx, "model_activated", version, actor=admin_name())
