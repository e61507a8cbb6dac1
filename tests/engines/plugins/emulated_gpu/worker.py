import os
from pathlib import Path
from unittest.mock import patch

from vllm.v1.worker.cpu_worker import CPUWorker

from emulated_gpu import operators

operators.install()


class Worker(CPUWorker):
    def load_model(self, **options):
        """Without HIPKILN_DEVICE, each rank has a GPU of the stand-in HIP runtime."""
        if "HIPKILN_DEVICE" in os.environ:
            return super().load_model(**options)
        from runtime.stand_in.machine import emulate

        with (
            patch("torch.version.hip", "7.0"),
            patch("torch.cuda.current_device", lambda: self.local_rank),
        ):
            super().load_model(**options)

        def announced(launch):
            print(f"rank {self.rank} launches {launch.kernel}", flush=True)
            return launch

        libraries = Path(os.environ["XDG_CACHE_HOME"]).glob("hipkiln/on-demand/*/library")
        emulate(*libraries, before=announced)
