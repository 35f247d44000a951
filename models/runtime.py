"""An exported network, run by LiteRT."""

from pathlib import Path

import numpy as np

from models.framing import Floats, Pixels, standardise


class Network:
    """Not thread-safe. Create it after any fork: the runtime's threads do not survive one."""

    def __init__(self, path: Path, threads: int = 1) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._interpreter = Interpreter(model_path=str(path), num_threads=threads)
        self._interpreter.allocate_tensors()
        self._run = self._interpreter.get_signature_runner()
        self.size = int(self._run.get_input_details()["picture"]["shape"][1])

    def __call__(self, rgb: Pixels) -> dict[str, Floats]:
        outputs = self._run(picture=standardise(rgb)[None])
        return {name: np.asarray(batch[0]) for name, batch in outputs.items()}
