"""The operator's side: the fleet's state and config, its dashboard and metrics, provisioning and rollouts."""
