"""Early exits: where they go, what they are made of, and how they learn the full model's answers."""
