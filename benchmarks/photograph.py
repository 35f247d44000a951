"""One photograph through decoding and every model, against Keras after pydicom."""

import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bench import KINDS, line, scratch, timed, write_studies
from config.models import Decision, Quality
from dicom_io.pixels import decode
from models.bundle import NETWORKS, Bundle
from models.hybrid import Hybrid
from models.image_stage import ImageStage
from models.runtime import Network


def photograph() -> None:
    """In a process of its own, which keeps TensorFlow away from the other benchmarks."""
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-m", __name__], check=True, env=environment)


def with_keras(bundle: Bundle, networks: Sequence[str] = NETWORKS) -> ImageStage:
    """The same stage, with each pass through these networks made by `predict`."""
    from models.framing import standardise
    from models.training import export, inception, unet

    class Predicting:
        def __init__(self, name: str) -> None:
            self.size = Network(bundle.path / f"{name}.tflite").size
            self.model = (inception if name == "inception" else unet).build(
                self.size, imagenet=False
            )
            export.load_weights(self.model, bundle.path / f"{name}.safetensors")

        def __call__(self, rgb):
            outputs = self.model.predict(standardise(rgb)[None], verbose=0)
            return {name: batch[0] for name, batch in outputs.items()}

    stage = ImageStage(bundle, Quality())
    for name in networks:
        setattr(stage if name == "inception" else stage._segmenter, f"_{name}", Predicting(name))
    return stage


def _main() -> None:
    from pydicom import dcmread

    bundle = Bundle.open()
    hybrid, ours, keras = (
        Hybrid(bundle, Decision()),
        ImageStage(bundle, Quality()),
        with_keras(bundle),
    )

    def median(stage: ImageStage, read, paths: list[Path]) -> float:
        times = [timed(lambda: hybrid.assess(stage.analyse(read(path)), {})) for path in paths]
        return 1000 * statistics.median(times[2:])

    for kind, jpeg in KINDS.items():
        with scratch() as folder:
            paths = [path for study in write_studies(folder, 11, jpeg) for path in study]
            fast = median(ours, decode, paths)
            slow = median(keras, lambda path: dcmread(path).pixel_array, paths)
        figures = f"{fast:.0f} ms on one core; Keras and pydicom {slow:.0f} ms on all"
        line(f"One photograph, {kind}", figures, slow / fast, "4 or more")


if __name__ == "__main__":
    _main()
