"""The experiments of Leroux et al. (2017), run with the product's own parts."""
