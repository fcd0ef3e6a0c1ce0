"""The checks of `cascade doctor`. Each returns what it found, or raises `CascadeError` with cause and remedy."""
