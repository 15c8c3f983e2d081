"""Horovod: an MPI job in which a bare `horovodrun python train.py` also uses every slot."""

import math

from airflow_provider_trainjobs.frameworks.mpi import Mpi
from airflow_provider_trainjobs.model.plan import RolePlan
from airflow_provider_trainjobs.model.spec import JobSpec


class Horovod(Mpi):
    def _stand_ins(self) -> dict[str, str]:
        return {**super()._stand_ins(), "horovodrun": "mpi-bin-horovodrun.sh"}

    def _settings(self, spec: JobSpec, worker: RolePlan) -> dict[str, str]:
        # Horovod's own 30 s is less than a cold import of TensorFlow can take.
        return {**super()._settings(spec, worker), "HOROVOD_START_TIMEOUT": str(math.ceil(spec.startup_timeout))}
