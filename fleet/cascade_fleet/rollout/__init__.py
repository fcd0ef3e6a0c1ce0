"""The operator's side of rollouts. See docs/rollouts.md."""
