# The namespaces that training runs in. They must exist. Empty means the release's own.
namespaces: []

airflow:
  # Where Airflow's service accounts are.
  namespace: airflow
  # Those that run tasks and triggers. With LocalExecutor, tasks run as the scheduler's.
  serviceAccounts: [airflow-worker, airflow-triggerer]

# Further RBAC subjects, for an Airflow outside the cluster: {kind: User or Group, name: ...}.
extraSubjects: []

# Lets MPI jobs start their ranks through `kubectl exec` instead of SSH.
execTransport: false

# Lets Airflow manage the PodGroups of Volcano and scheduler-plugins.
podGroups: false

# An account with no rights for training pods, to carry a cloud identity or pull secrets.
trainingServiceAccount:
  create: true
  name: trainjob
  annotations: {}
  imagePullSecrets: []

# The `hard` limits of a ResourceQuota in each namespace, such as {requests.nvidia.com/gpu: 16}. Empty means none.
quota: {}
