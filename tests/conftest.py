"""Keeps every test away from this machine's own kube context and Airflow.

This runs at import, because Airflow and the Kubernetes client read these variables when they are imported.
"""

import atexit
import os
import shutil
import tempfile

_home = tempfile.mkdtemp(prefix="trainjobs-tests-")
_owner = os.getpid()
atexit.register(lambda: os.getpid() == _owner and shutil.rmtree(_home, ignore_errors=True))

for _name in list(os.environ):
    if _name.startswith(("AIRFLOW_", "KUBERNETES_SERVICE_")):
        del os.environ[_name]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # the tests start Airflow processes by the hundred
os.environ["KUBECONFIG"] = os.path.join(_home, "no-such-kubeconfig")
os.environ["AIRFLOW_HOME"] = _home
os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "False"
