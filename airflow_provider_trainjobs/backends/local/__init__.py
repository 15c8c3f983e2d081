"""Jobs as processes on this machine, for trying a DAG without a cluster."""
