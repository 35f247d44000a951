import json
import shutil

import pytest

from models.bundle import Bundle, BundleError


@pytest.fixture
def copy(shipped, tmp_path):
    for file in shipped.files:
        shutil.copy(file, tmp_path)
    return tmp_path


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_shipped_bundle_is_small_and_owns_up_to_its_simulated_cohort(shipped):
    assert sum(file.stat().st_size for file in shipped.files) < 40e6
    assert shipped.simulated_cohort


def test_a_new_hybrid_changes_the_version_but_not_the_image_hash(shipped, copy):
    assert Bundle.open(copy).version == shipped.version
    edit(copy / "hybrid.json", real_eyes=7)
    refitted = Bundle.seal(copy)
    assert refitted.image_hash == shipped.image_hash
    assert refitted.hybrid_hash != shipped.hybrid_hash
    assert refitted.version != shipped.version


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "inception.tflite").write_bytes(b"cut"), "hash differs"),
        (lambda folder: (folder / "glaucoma.txt").unlink(), "cannot read .*glaucoma.txt"),
        (lambda folder: (folder / "bundle.json").unlink(), "opticdisc train"),
        (lambda folder: (folder / "bundle.json").write_text("{"), "damaged"),
        (lambda folder: edit(folder / "bundle.json", format=99), "format 99"),
    ],
)
def test_a_damaged_bundle_is_refused(copy, damage, message):
    damage(copy)
    with pytest.raises(BundleError, match=message):
        Bundle.open(copy)


def test_reordered_or_unknown_features_are_refused_even_with_good_hashes(shipped, copy):
    names = shipped.hybrid.glaucoma_features
    edit(copy / "hybrid.json", glaucoma_features=names[::-1])
    with pytest.raises(BundleError, match="not those in hybrid"):
        Bundle.seal(copy)
    edit(copy / "hybrid.json", glaucoma_features=[*names, "age"])
    with pytest.raises(BundleError, match="unknown features age"):
        Bundle.seal(copy)
